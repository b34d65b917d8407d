"""Check offset maps against a preview, and subtract them from the exact totals of their slices."""

import math
import os
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, MOVIE_AXES, Region, format_shape, other_axes
from napari_brickpool.io.export_records import read_named_map
from napari_brickpool.io.paths import PathLike
from napari_brickpool.kernels.bricks import preview_size
from napari_brickpool.kernels.interface import Decoding
from napari_brickpool.kernels.totals import Accumulators, Totals
from napari_brickpool.model.index_lists import Indices
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.results import NamedMap, Record
from napari_brickpool.model.voxel_format import VoxelFormat
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.sources.cells import cells_of, read_cells

Map = ArrayLike | Tensor | PathLike
Cells = ArrayLike | Tensor | PathLike


@dataclass(frozen=True)
class Offset:
    maps: Tensor
    """float32 `(K, H, W)`. NaN leaves a voxel out."""
    groups: list[tuple[int, Indices | None]]
    """The index of each map in use, with the slices that it applies to. None means all."""

    @classmethod
    def checked(
        cls,
        offset: Map,
        cells: Cells | None,
        sweep: Sweep,
        axis: int,
        picks: Indices | None,
        unit: str,
    ) -> Self:
        """Read and validate an offset. `unit` is that of the values it is subtracted from."""
        if isinstance(offset, str | os.PathLike):
            offset = read_named_map(offset)
        if isinstance(offset, NamedMap) and offset.record is not None:
            check_place(offset.name, offset.record, sweep.region, axis)
            check_unit(offset.name, offset.record, unit)
        size, bricks = preview_size(sweep.region, axis), sweep.data.bricks
        maps = _as_maps(offset, bricks.slots.device)
        if maps.ndim not in (2, 3) or maps.shape[-2:] != size or not len(maps):
            raise BrickpoolError(
                f"The offset is {format_shape(maps.shape) or 'one number'}, and this preview along "
                f"{AXES[axis]} is {format_shape(size)}. Give one or more maps of that shape."
            )
        if bool(maps.isinf().any()):
            raise BrickpoolError("The offset holds infinite values. Use NaN where it is not known.")
        if cells is None:
            if maps.ndim == 3 and len(maps) > 1:
                raise BrickpoolError(
                    f"The offset has {len(maps)} maps. Give cells too: the map of each slice."
                )
            return cls(maps.reshape(1, *size), [(0, picks)])
        if maps.ndim == 2:
            raise BrickpoolError("The offset is one map. Leave the cells out, or give a stack.")
        used = np.arange(*sweep.region.ends[axis]) if picks is None else picks
        own = cells_of(
            used, read_cells(cells), picks, sweep.region.ends[axis], sweep.data.source.shape[axis]
        )
        if len(wrong := np.flatnonzero((own < 0) | (own >= len(maps)))):
            raise BrickpoolError(
                f"The slice {used[wrong[0]]} has the cell {own[wrong[0]]}, and the offset's maps "
                f"are 0 to {len(maps) - 1}. Correct the cells."
            )
        return cls(maps, [(cell, used[own == cell]) for cell in np.unique(own).tolist()])

    def map_of(self, index: int) -> Tensor:
        return next(self.maps[c] for c, picks in self.groups if picks is None or index in picks)


class Corrected:
    """Statistics of decoded values minus their offsets. Maps come off totals, not voxels."""

    def __init__(
        self, sweep: Sweep, size: tuple[int, ...], want: Accumulators, decoding: Decoding
    ) -> None:
        bricks, self._want, self._decoding = sweep.data.bricks, want, decoding
        self._dtype = torch.float32 if bricks.slots.is_mps else torch.float64
        nbytes = math.prod(size) * bricks.channels * 100
        check_result_fits(nbytes, bricks.slots.device, f"A corrected preview of {sweep.region}")

        def part(flag: Accumulators, fill: float) -> Tensor:
            shape = bricks.channels if flag in want else 0, *size
            return bricks.slots.new_full(shape, fill, dtype=self._dtype)

        rows = bricks.channels if bricks.format.is_wide else 1
        self.count = bricks.slots.new_zeros((rows, *size), dtype=torch.int32)
        self._highest = part(Accumulators.MAXIMUM, -math.inf)
        self._lowest = part(Accumulators.INVERTED_MIN, math.inf)
        self._total, self._scatter = part(Accumulators.TOTAL, 0), part(Accumulators.SQUARES, 0)

    def add(self, place: tuple[slice, ...], totals: Totals, offset: Tensor) -> None:
        """Merge the totals at `place` in the picture, minus that part of the whole map `offset`."""
        zero, scale = self._decoding
        shift = offset[place[1:]].to(self._dtype)
        count = totals.count * ~shift.isnan()
        is_empty = count == 0

        def values(stored: Tensor, voxels: Tensor | int, blank: float) -> Tensor:
            exact = stored.to(self._dtype) - zero * voxels
            return exact.mul_(scale).sub_(shift * voxels).masked_fill_(is_empty, blank)

        if Accumulators.MAXIMUM in self._want:
            self._highest[place].clamp_(min=values(totals.maximum, 1, -math.inf))
        if Accumulators.INVERTED_MIN in self._want:
            self._lowest[place].clamp_(max=values(totals.minimum, 1, math.inf))
        if Accumulators.TOTAL in self._want:
            total, before = (
                values(totals.total, count.to(self._dtype), 0),
                self.count[place].to(self._dtype),
            )
            if Accumulators.SQUARES in self._want:
                # Add each part's own scatter, and that between their means.
                own = totals.scatter(self._dtype)
                gap = total / count - self._total[place] / before.clamp(min=1)
                both = own * scale**2 + gap.square_() * before * count / (before + count)
                self._scatter[place] += both.masked_fill_(is_empty, 0)
            self._total[place] += total
        self.count[place] += count

    def statistic(self, name: str) -> Tensor:
        if name == "stdev":
            values = (self._scatter / self.count).sqrt_()
        elif name == "mean":
            values = self._total / self.count
        else:
            values = {"max": self._highest, "min": self._lowest, "sum": self._total}[name]
        return values.float().masked_fill(self.count == 0, math.nan)


def _as_maps(offset: Any, device: torch.device) -> Tensor:
    if isinstance(offset, Tensor) and not offset.is_complex():
        return offset.detach().to(torch.float32).to(device)
    try:
        array = np.ma.asarray(offset)
    except (ValueError, TypeError):  # ragged
        array = np.ma.asarray(None)
    if array.dtype.kind not in "fiu":
        raise BrickpoolError(
            f"The offset holds {array.dtype} values. Give an array of real numbers."
        )
    check_result_fits(4 * array.size, device, "The offset")
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.ma.filled(array.astype(np.float32, order="C"), np.nan)).to(
            device
        )


STORED_BYTES = "stored bytes"


def stored_unit(voxels: VoxelFormat) -> str:
    return STORED_BYTES if voxels.dtype == "uint8" else "stored value"


_UNCALIBRATED = re.compile(r"stored values?( - 128)?")


def check_place(name: str, record: Record, region: Region, axis: int) -> None:
    """Raise unless the map has this preview's axis, rows and columns. Its slices may differ."""
    if record.get("axis") not in (AXES[axis], MOVIE_AXES[axis]):
        own = "a section" if "section" in record else f"along {record.get('axis')}"
        raise BrickpoolError(
            f"The offset {name} is {own}, and this preview is along {AXES[axis]}. Give a map "
            f"along {AXES[axis]}."
        )
    recorded = dict(zip(AXES, str(record.get("region")).split(","), strict=False))
    wanted = {AXES[each]: "{}:{}".format(*region.ends[each]) for each in other_axes(axis)}
    if not wanted.items() <= recorded.items():
        own, ours = (", ".join(f"{a} {ends.get(a)}" for a in wanted) for ends in (recorded, wanted))
        raise BrickpoolError(
            f"The offset {name} shows {own}, and this preview shows {ours}. Give a map of the "
            "preview's region, or preview the map's region."
        )


def check_unit(name: str, record: Record, unit: str) -> None:
    """Raise if the map is a sum, or is not in `unit`, which comes from `plain_unit`."""
    if record.get("statistic") == "sum":
        raise BrickpoolError(
            f"The offset {name} is a sum over slices, and an offset is taken from each single "
            "slice. Give their mean."
        )
    if (own := plain_unit(str(record.get("unit")), str(record.get("kind")))) != unit:
        raise BrickpoolError(
            f'The offset {name} is in "{own}", and the values that it is taken from are in '
            f'"{unit}". Give a map in that unit, such as a mean with the same calibration.'
        )


def plain_unit(unit: str, kind: str) -> str:
    """Give uncalibrated values one name. They equal the stored ones, unless they are signed."""
    if not _UNCALIBRATED.fullmatch(unit):
        return unit
    return "stored value - 128" if kind == Kind.SIGNED_DISTANCE else STORED_BYTES
