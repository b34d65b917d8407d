"""Turn slices and previews into pictures."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.contrast import ContrastProbe
from napari_brickpool.analysis.preview import Answer
from napari_brickpool.fields.field import Field
from napari_brickpool.fields.normals import colour_vectors
from napari_brickpool.model.results import RGBA_CONTRAST, Colouring, Contrast, Picture
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.pool.devices import Download, to_host

_AMOUNT_COLORMAP, _DIFFERENCE_COLORMAP = "viridis", "PiYG"
SPACING_COLORMAP = "cividis"
_ANGLE_COLORMAP, _ANGLE_CONTRAST = "turbo", Contrast((0, 45), (0, 90))
"""They are the same for every surface, so that surfaces can be compared."""
_BRIGHTEST = 1e30
_CONTRAST_VOXELS, _CONTRAST_BRICKS = 2**21, (8, 256)


def slice_pixels(field: Field, channel: int, colouring: Colouring, stored: Tensor) -> NDArray[Any]:
    """Give RGBA `(dz, dy, dx, 4)` for normals, and else one channel's float32 values."""
    return to_host(field.codec.pixels(stored, channel, colouring))


def scattered_values(field: Field) -> Tensor:
    """Give `(C, n)` values of a scalar field, from bricks all over the loaded region."""
    storage = field.pool.storage
    count = int(np.clip(_CONTRAST_VOXELS // storage.source.brick_voxels, *_CONTRAST_BRICKS))
    return field.codec.decode(storage.scattered_voxels(count)).reshape(field.pool.channels, -1)


def slice_contrasts(field: Field) -> list[Contrast]:
    """Fit a contrast for each of a field's layers, from bricks all over the loaded region."""
    if field.codec.colormap is None:
        return [RGBA_CONTRAST]
    pool = field.pool
    centred, (zero, scale) = field.codec.is_centred, field.codec.decoding
    voxels, contrasts = field.codec.format, []
    for values in scattered_values(field):
        fitted = ContrastProbe(values).contrast(centred=centred)
        possible = fitted.extremes
        if voxels.dtype == "uint8":
            possible = (
                scale * ((pool.channels == 1 and voxels == BYTES) - zero),
                scale * (255 - zero),
            )
        low, high = possible if bool(values.isnan().all()) else fitted.limits
        contrasts.append(Contrast((low, high), (min(low, *possible), max(high, *possible))))
    return contrasts


def preview_pictures(answer: Answer, colouring: Colouring) -> list[Picture]:
    """Make a picture of each statistic and channel. A corrected one follows its plain one."""
    sides = (False, True) if answer.has_offset else (False,)
    return [
        replace(
            picture,
            title=f"corrected {picture.title}" if is_corrected else picture.title,
            record=answer.record_of(name, is_corrected=is_corrected),
        )
        for name in answer.computation.options.statistics
        for is_corrected in sides
        for picture in _of_statistic(answer, name, is_corrected, colouring)
    ]


def plane_pictures(field: Field, name: str, values: Tensor, colouring: Colouring) -> list[Picture]:
    """Make a picture of each channel of one decoded plane."""
    if field.codec.is_directional:
        return [_coloured("normals", field, values, colouring)]
    colormaps = SPACING_COLORMAP if name == "spacing" else field.codec.colormaps
    return _pictures(_titled(name, values, field), colormaps, centred=field.codec.is_centred)


def section_pictures(
    field: Field, statistic: str, values: Tensor, colouring: Colouring
) -> list[Picture]:
    """Make a picture of each channel of a sampled section."""
    if statistic == "angle":
        return [Picture(statistic, to_host(values), _ANGLE_COLORMAP, _ANGLE_CONTRAST)]
    if statistic == "stdev":
        return _pictures(_titled(statistic, values, field), _AMOUNT_COLORMAP)
    if field.codec.is_of_bytes(statistic):
        return _pictures(_titled(statistic, values, field, "stored "), "gray")
    return plane_pictures(field, statistic, values, colouring)


def _of_statistic(
    answer: Answer, name: str, is_corrected: bool, colouring: Colouring
) -> list[Picture]:
    field, result = answer.computation.field, answer.values(name, is_corrected=is_corrected)
    is_signed = name not in ("stdev", "count", "radiograph")
    if is_corrected and is_signed:
        return _pictures(_titled(name, result, field), _DIFFERENCE_COLORMAP, centred=True)
    if answer.computation.is_raw:
        counted = answer.previews.slice if name == "brightest" else answer.previews.totals
        stored = _blanked(result, counted.count == 0)
        return _pictures(_titled(name, stored, field, "stored "), "gray")
    if name == "count":
        return _pictures(_titled(name, _blanked(result, result == 0), field), _AMOUNT_COLORMAP)
    if field.codec.is_directional:
        if name == "mean":
            return [_coloured("mean axis", field, result, colouring)]
        if name == "stdev":
            return _pictures({"stdev (degrees)": result}, _AMOUNT_COLORMAP)
        if name == "min":  # a valid voxel may have a 0 in each channel
            no_data = answer.previews.totals.count == 0
        else:
            no_data = reduce(torch.bitwise_or, result) == 0
        return _pictures(_titled(name, _blanked(result, no_data), field, "stored "), "gray")
    if name == "radiograph":  # of negative sums it can overflow, which no contrast would span
        result = result.clamp(max=_BRIGHTEST)
    colormap = {"stdev": _AMOUNT_COLORMAP, "radiograph": "gray"}.get(name, field.codec.colormaps)
    centred = field.codec.is_centred and is_signed
    return _pictures(_titled(name, result, field), colormap, centred=centred)


def _coloured(title: str, field: Field, vectors: Tensor, colouring: Colouring) -> Picture:
    rgba = colour_vectors(vectors, colouring, field.pool.storage.kernels)
    return Picture(title, to_host(rgba), None, RGBA_CONTRAST)


def _titled(name: str, values: Tensor, field: Field, prefix: str = "") -> dict[str, Tensor]:
    if values.ndim == 2:
        return {name: values}
    titles = (f"{name} of {prefix}{channel}" for channel in field.codec.channel_names)
    return dict(zip(titles, values, strict=True))


def _blanked(values: Tensor, no_data: Tensor) -> Tensor:
    if values.is_cuda and values.dtype != torch.uint16:  # one pass there, but slower on the CPU
        return torch.where(no_data, math.nan, values).float()
    return values.to(torch.float32, copy=True).masked_fill_(no_data, math.nan)


def _pictures(
    titled: dict[str, Tensor], colormap: str | Sequence[str | None], *, centred: bool = False
) -> list[Picture]:
    """`colormap` is one for all pictures, or one for each."""
    colormaps = [colormap] * len(titled) if isinstance(colormap, str) else colormap
    # The probes are queued first, so that contrast is fitted while the pixels cross the link.
    probes = list(map(ContrastProbe, titled.values()))
    downloads = list(map(Download, titled.values()))
    contrasts = [probe.contrast(centred=centred) for probe in probes]
    return [
        Picture(title, download.array(), own, contrast)
        for title, download, own, contrast in zip(
            titled, downloads, colormaps, contrasts, strict=True
        )
    ]
