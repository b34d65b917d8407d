"""A section is a picture whose pixels lie anywhere in a volume. This module samples one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, silent
from napari_brickpool.model.sections import MAX_PIXELS, MAX_SIDE, MAX_THICKNESS, STATISTICS, Axis
from napari_brickpool.model.units import Triple
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import Sampler, precise

_POINTS_AT_ONCE = {"cpu": 2**17, "other": 2**21}
"""The CPU takes few, so that temporaries stay in its cache."""


def along(axis: Axis, pixels: Tensor) -> Tensor:
    """Give the positions of some pixels on one axis of a section."""
    return precise(pixels, pixels.device) * axis.step + axis.first


class Section(ABC):
    is_to_scale = True
    """Whether both axes are lengths."""

    def __init__(self, rows: Axis, columns: Axis, description: str) -> None:
        self.rows, self.columns, self.description = rows, columns, description
        if max(self.size) > MAX_SIDE or math.prod(self.size) > MAX_PIXELS:
            raise BrickpoolError(
                f"That picture would be {rows.pixels:,} x {columns.pixels:,} pixels. The limits "
                f"are {MAX_SIDE:,} a side and {MAX_PIXELS:,} in all. Take a larger step, and "
                "check the frame."
            )

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.pixels, self.columns.pixels

    @abstractmethod
    def locate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Give the `(H, W, 3)` points and unit normals of the pixels `(H, 1)` by `(W,)`."""

    def point(self, row: int, column: int, device: torch.device) -> Triple:
        rows, columns = torch.tensor([[row]], device=device), torch.tensor([column], device=device)
        z, y, x = self.locate(rows, columns)[0].flatten().tolist()
        return z, y, x


def resample(
    sampler: Sampler,
    section: Section,
    thickness: int = 1,
    statistic: str = "mean",
    progress: Progress = silent,
) -> Tensor:
    """Take a statistic of samples one voxel apart along the normal, shaped as a preview."""
    depth = checks.count("The thickness", thickness, MAX_THICKNESS)
    if statistic not in STATISTICS:
        raise BrickpoolError(
            f"There is no statistic {statistic!r:.40} here. Use one of: {', '.join(STATISTICS)}."
        )
    if sampler.is_normals and statistic in ("max", "sum"):
        sampler = sampler.as_stored()
    offsets = (precise(range(depth), sampler.device) - (depth - 1) / 2).view(-1, 1, 1, 1)

    def band(points: Tensor, normals: Tensor) -> Tensor:
        if depth == 1 and statistic == "mean":
            return sampler(points).movedim(-1, 0)
        values = sampler(points + offsets * normals)
        if sampler.is_normals:
            return sampler.mean_axis(values)[slice(3) if statistic == "mean" else slice(3, 4)]
        return _over_depth(values, statistic).movedim(-1, 0)

    return _in_bands(section, depth, sampler.device, band, progress).squeeze(0)


def angles(sampler: Sampler, section: Section, progress: Progress = silent) -> Tensor:
    """Give the `(H, W)` degrees between the section's normals and the stored ones."""

    def band(points: Tensor, normals: Tensor) -> Tensor:
        return sampler.degrees_off(points, normals.expand_as(points))[None]

    return _in_bands(section, 1, sampler.device, band, progress)[0]


def _in_bands(
    section: Section,
    depth: int,
    device: torch.device,
    band: Callable[[Tensor, Tensor], Tensor],
    progress: Progress,
) -> Tensor:
    (height, width), out = section.size, None
    check_result_fits(12 * height * width, device, "That picture")
    pixels = _POINTS_AT_ONCE.get(device.type, _POINTS_AT_ONCE["other"]) // depth
    tall = max(pixels // width, 1)
    rows, columns = torch.arange(height, device=device), torch.arange(width, device=device)
    for top in range(0, height, tall):
        progress(top, height, "")
        for left in range(0, width, pixels):
            down, across = slice(top, top + tall), slice(left, left + pixels)
            values = band(*section.locate(rows[down, None], columns[across]))
            out = values.new_empty((len(values), height, width)) if out is None else out
            out[:, down, across] = values
    assert out is not None
    return out


def _over_depth(values: Tensor, statistic: str) -> Tensor:
    """Reduce the first axis, and give NaN where no sample is valid."""
    valid = (~values.isnan()).sum(0)
    if statistic in ("max", "stdev"):
        result = values.nan_to_num(-math.inf, math.inf, -math.inf).amax(0)
    else:
        result = values.nansum(0) / (valid if statistic == "mean" else 1)
    if statistic == "stdev":  # about the maximum, since float32 would blur a mean near 1e6
        values = values - result
        result = ((values - values.nansum(0) / valid).square_().nansum(0) / valid).sqrt_()
    return result.masked_fill_(valid == 0, math.nan)
