"""Slices and previews of a field, finished on the device and handed over as NumPy."""

import math
from functools import reduce
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.contrast import ContrastProbe
from napari_brickpool.analysis.picture import RGBA_CONTRAST, Contrast, Picture
from napari_brickpool.fields.colouring import Colouring
from napari_brickpool.fields.colours import colour_vectors, read_colours
from napari_brickpool.fields.field import Field
from napari_brickpool.pool.devices import Download, to_host
from napari_brickpool.region import Roi, Slices
from napari_brickpool.sources.kinds import Kind

_COLORMAPS = {
    Kind.GRADIENT_MAGNITUDE: "plasma",
    Kind.SIGNED_DISTANCE: "PiYG",
    Kind.SCALAR: "gray",
}
_AMOUNT_COLORMAP = "viridis"
_CONTRAST_VOXELS = 2**21


def slice_pixels(field: Field, channel: int, colouring: Colouring, roi: Slices) -> NDArray[Any]:
    """RGBA `(dz, dy, dx, 4)` for normals; else one channel's float32 values."""
    if field.kind is Kind.NORMALS:
        return to_host(read_colours(field.pool, roi, colouring))
    values = field.read(roi)
    return to_host(values if values.ndim == 3 else values[channel].contiguous())


def slice_colormap(field: Field) -> str | None:
    return None if field.kind is Kind.NORMALS else _COLORMAPS[field.kind]


def slice_contrasts(field: Field) -> list[Contrast]:
    """One for each layer that shows the field, from an even sample of the loaded region."""
    if field.kind is Kind.NORMALS:
        return [RGBA_CONTRAST]
    roi = field.pool.roi
    voxels = math.prod(side.stop - side.start for side in roi)
    step = math.ceil(math.cbrt(voxels / _CONTRAST_VOXELS))
    sample = field.read([slice(side.start, side.stop, step) for side in roi])
    if (~sample.isnan()).sum() < 1000 and step > 1:
        sample = field.preview("mean")  # too sparse for a stride to find
    centred = field.kind is Kind.SIGNED_DISTANCE
    channels = sample.reshape(field.pool.channels, -1)
    return [ContrastProbe(channel).contrast(centred=centred) for channel in channels]


def preview_pictures(
    field: Field, statistic: str, axis: int, roi: Roi, colouring: Colouring
) -> list[Picture]:
    """A decoded preview as one picture, or one for each channel that it keeps."""
    result = field.preview(statistic, axis=axis, roi=roi)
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


def raw_pictures(field: Field, statistic: str, axis: int, roi: Roi) -> list[Picture]:
    """A preview of the stored bytes, one picture for each channel."""
    result, count = (field.pool.preview(name, axis=axis, roi=roi) for name in (statistic, "count"))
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
