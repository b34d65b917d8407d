"""Slices and previews of a field, finished on the device and handed over as NumPy."""

import math
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.contrast import ContrastProbe
from napari_brickpool.analysis.picture import RGBA_CONTRAST, Contrast, Picture
from napari_brickpool.fields.colouring import Colouring
from napari_brickpool.fields.colours import colour_bytes, colour_vectors
from napari_brickpool.fields.field import Field
from napari_brickpool.kernels.interface import Decoding, Want
from napari_brickpool.pool.devices import Download, to_host
from napari_brickpool.pool.previews import Previews, needs
from napari_brickpool.pool.statistics import Options
from napari_brickpool.progress import Progress, silent
from napari_brickpool.region import Roi
from napari_brickpool.sources.kinds import Kind

_COLORMAPS = {
    Kind.GRADIENT_MAGNITUDE: "plasma",
    Kind.SIGNED_DISTANCE: "PiYG",
    Kind.SCALAR: "gray",
}
_AMOUNT_COLORMAP = "viridis"
_CONTRAST_VOXELS, _CONTRAST_BRICKS = 2**21, (8, 256)


def slice_pixels(field: Field, channel: int, colouring: Colouring, stored: Tensor) -> NDArray[Any]:
    """RGBA `(dz, dy, dx, 4)` for normals; else one channel's float32 values."""
    if field.kind is Kind.NORMALS:
        return to_host(colour_bytes(field.pool, stored, colouring))
    values = field._decoded(stored)
    return to_host(values if values.ndim == 3 else values[channel].contiguous())


def slice_colormap(field: Field) -> str | None:
    return None if field.kind is Kind.NORMALS else _COLORMAPS[field.kind]


def slice_contrasts(field: Field) -> list[Contrast]:
    """One for each layer that shows the field, from bricks all over the loaded region."""
    if field.kind is Kind.NORMALS:
        return [RGBA_CONTRAST]
    pool, source = field.pool, field.pool._found.source
    count = int(np.clip(_CONTRAST_VOXELS // source.brick_voxels, *_CONTRAST_BRICKS))
    sample = field._decoded(pool._sample(count))
    centred, (zero, scale) = field.kind is Kind.SIGNED_DISTANCE, field._decoding
    possible = scale * (int(pool.channels == 1) - zero), scale * (255 - zero)
    contrasts = []
    for values in sample.reshape(pool.channels, -1):
        is_empty = bool(values.isnan().all())
        low, high = possible if is_empty else ContrastProbe(values).contrast(centred=centred).limits
        contrasts.append(Contrast((low, high), (min(low, *possible), max(high, *possible))))
    return contrasts


def preview_pictures(
    field: Field,
    statistic: str,
    axis: int,
    roi: Roi,
    colouring: Colouring,
    progress: Progress = silent,
) -> list[Picture]:
    """A decoded preview as one picture, or one for each channel that it keeps."""
    result = field.preview(statistic, axis=axis, roi=roi, progress=progress)
    if statistic == "count":
        return _pictures({"count": _blanked(result, result == 0)}, _AMOUNT_COLORMAP)
    if field.kind is Kind.NORMALS:
        if statistic == "mean":
            rgba = to_host(colour_vectors(result, colouring))
            return [Picture("mean axis", rgba, None, RGBA_CONTRAST)]
        if statistic == "stdev":
            return _pictures({"stdev (degrees)": result}, _AMOUNT_COLORMAP)
        no_data = reduce(torch.bitwise_or, result) == 0
        return _channel_pictures(f"{statistic} of stored", _blanked(result, no_data), field)

    is_spread = statistic == "stdev"
    colormap = _AMOUNT_COLORMAP if is_spread else _COLORMAPS[field.kind]
    centred = field.kind is Kind.SIGNED_DISTANCE and not is_spread
    if result.ndim == 2:
        return _pictures({statistic: result}, colormap, centred=centred)
    return _channel_pictures(f"{statistic} of", result, field)


def raw_pictures(
    field: Field, statistic: str, axis: int, roi: Roi, progress: Progress
) -> list[Picture]:
    """A preview of the stored bytes, one picture for each channel."""
    with field._sweeping(roi, None, progress) as sweep:
        want = needs([statistic]) | Want.COUNT
        previews = Previews(sweep, Options((statistic,), axis), want, Decoding())
    result, count = previews.stored(statistic), previews.totals.count
    return _channel_pictures(f"{statistic} of stored", _blanked(result, count == 0), field)


def _channel_pictures(prefix: str, channels: Tensor, field: Field) -> list[Picture]:
    is_normals = field.kind is Kind.NORMALS
    names = [f"n{'xyz'[c]}" if is_normals else f"channel {c}" for c in range(len(channels))]
    titles = [f"{prefix} {name}" for name in names]
    return _pictures(dict(zip(titles, channels, strict=True)), "gray")


def _blanked(values: Tensor, no_data: Tensor) -> Tensor:
    if values.is_cuda:  # one pass there, but slower on the CPU
        return torch.where(no_data, math.nan, values).float()
    return values.to(torch.float32, copy=True).masked_fill_(no_data, math.nan)


def _pictures(titled: dict[str, Tensor], colormap: str, *, centred: bool = False) -> list[Picture]:
    # The probes are queued first, so that contrast is fitted while the pixels cross the link.
    probes = list(map(ContrastProbe, titled.values()))
    downloads = list(map(Download, titled.values()))
    contrasts = [probe.contrast(centred=centred) for probe in probes]
    return [
        Picture(title, download.array(), colormap, contrast)
        for title, download, contrast in zip(titled, downloads, contrasts, strict=True)
    ]
