"""`Previews`: one pass over the bricks, and the statistics that are finished from it."""

import math
import operator
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.kernels.interface import Decoding
from napari_brickpool.kernels.totals import Accumulators, Totals
from napari_brickpool.model.index_lists import Indices, around, pick_slices
from napari_brickpool.model.statistics import Options
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.offsets import STORED_BYTES, Corrected, Offset
from napari_brickpool.pool.reduction import Reduction
from napari_brickpool.pool.running_sums import RunningSums
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.pool.tallies import corrected_slice_sums, slice_totals

_NEEDS = {
    "max": Accumulators.MAXIMUM,
    "min": Accumulators.INVERTED_MIN | Accumulators.COUNT,
    "mean": Accumulators.TOTAL | Accumulators.COUNT,
    "sum": Accumulators.TOTAL,
    "stdev": Accumulators.TOTAL | Accumulators.SQUARES | Accumulators.COUNT,
    "count": Accumulators.COUNT,
    "radiograph": Accumulators.TOTAL | Accumulators.COUNT,
    "brightest": Accumulators(0),
}
_WHOLE_PICTURE = (slice(None),) * 3


def needs(statistics: Iterable[str]) -> Accumulators:
    return reduce(operator.or_, map(_NEEDS.__getitem__, statistics), Accumulators(0))


def fitted_mu(sums: Tensor) -> float:
    """Choose the attenuation under which a typical pixel of a radiograph passes 1/e."""
    typical = float(sums.abs().nanmean())
    return float(f"{1 / typical:.3g}") if typical > 0 else 1.0  # short enough to type again


class Previews:
    """Sums a region when it is made, then gives `(C, H, W)` statistics without needing a brick."""

    def __init__(
        self,
        sweep: Sweep,
        options: Options,
        want: Accumulators,
        decoding: Decoding,
        unit: str = STORED_BYTES,
        running: RunningSums | None = None,
    ) -> None:
        self._kernels, self._options, self._decoding = sweep.kernels, options, decoding
        self._channels, axis = sweep.data.bricks.channels, options.axis
        self._format = sweep.data.bricks.format
        self.picks = (
            None if options.slices is None else pick_slices(options.slices, sweep.region, axis)
        )
        offset = None
        if options.offset is not None:
            offset = Offset.checked(options.offset, options.cells, sweep, axis, self.picks, unit)
        if want and offset:
            self.totals, self._corrected = self._correct(sweep, want | Accumulators.COUNT, offset)
        elif want and running and self.picks is None:
            self.totals = running.totals(Reduction(sweep, axis, want, options.skip_no_data))
        elif want:
            self.totals = self._reduce(sweep, want, self.picks)

        self.index: int | None = None
        """The index of the brightest slice, if that statistic was asked for."""
        if "brightest" in options.statistics:
            self.index = index = self._find_brightest(sweep, offset)
            plane = replace(sweep, region=sweep.region.along(axis, index, index + 1))
            self.slice = self._reduce(plane, Accumulators.MAXIMUM | Accumulators.COUNT, None)
            if offset:
                size = self.slice.count.shape[1:]
                self._corrected_slice = Corrected(plane, size, Accumulators.MAXIMUM, decoding)
                self._corrected_slice.add(_WHOLE_PICTURE, self.slice, offset.map_of(index))

    @cached_property
    def mu(self) -> float:
        if self._options.mu is not None:
            return float(self._options.mu)
        return fitted_mu(self.decoded("sum"))

    @cached_property
    def axes(self) -> Tensor:
        """For normals, `(4, H, W)`: the z, y and x of their mean axis, and their spread."""
        return self._kernels.principal_axes(self.totals.products, self.totals.count)

    def stored(self, name: str) -> Tensor:
        """Give a statistic of the stored values, in that statistic's own data type."""
        if name == "brightest":
            return self._as_stored(self.slice.maximum, self.slice)
        if name == "count":
            return self._for_each_channel(self.totals.count)
        if name == "radiograph":
            return self._transmitted(self.totals.total.float())
        if name in ("mean", "stdev"):
            return self._kernels.decode(name, self.totals, Decoding())
        if name == "sum":
            return self.totals.total if self._format.is_float else self.totals.total.long()
        extreme = self.totals.maximum if name == "max" else self.totals.minimum
        return self._as_stored(extreme, self.totals)

    def decoded(self, name: str) -> Tensor:
        """Give a statistic of the decoded values as floats, with NaN where no voxel is valid."""
        if name == "radiograph":
            return self._transmitted(self.decoded("sum"))
        if name == "brightest":
            return self._kernels.decode("max", self.slice, self._decoding)
        if name == "min":
            lowest = replace(self.totals, maximum=self.totals.minimum)
            return self._kernels.decode("max", lowest, self._decoding)
        return self._kernels.decode(name, self.totals, self._decoding)

    def corrected(self, name: str) -> Tensor:
        """Give a decoded statistic minus the offset. "count" omits voxels of unknown offset."""
        if name == "radiograph":
            return self._transmitted(self.corrected("sum"))
        if name == "brightest":
            return self._corrected_slice.statistic("max")
        if name == "count":
            return self._for_each_channel(self._corrected.count)
        return self._corrected.statistic(name)

    def _for_each_channel(self, count: Tensor) -> Tensor:
        return count.repeat(self._channels // len(count), 1, 1)

    def _as_stored(self, extremes: Tensor, totals: Totals) -> Tensor:
        """Give a maximum or minimum in the pool's type. An empty pixel holds no data."""
        if not (voxels := self._format).is_wide:
            return extremes
        gap = math.nan if voxels.is_float else voxels.no_data or 0
        return extremes.masked_fill(totals.count == 0, gap).to(getattr(torch, voxels.dtype))

    def _transmitted(self, sums: Tensor) -> Tensor:
        return sums.mul(-self.mu).exp_().float()

    def _reduce(self, sweep: Sweep, want: Accumulators, picks: Indices | None) -> Totals:
        return Reduction(sweep, self._options.axis, want, self._options.skip_no_data).totals(picks)

    def _correct(
        self, sweep: Sweep, want: Accumulators, offset: Offset
    ) -> tuple[Totals, Corrected]:
        reduction = Reduction(sweep, self._options.axis, want)
        corrected = Corrected(sweep, reduction.size, want, self._decoding)
        cells, groups = zip(*offset.groups, strict=True)
        if len(groups) == 1:  # all at once, so that a constant column's stdev stays exactly 0
            totals = reduction.totals(groups[0])
            corrected.add(_WHOLE_PICTURE, totals, offset.maps[cells[0]])
            return totals, corrected
        totals = reduction.blank(0)
        with closing(reduction.parts(groups)) as parts:
            for part in parts:
                totals.at(part.place).absorb(part.totals)
                corrected.add(part.place, part.totals, offset.maps[cells[part.group]])
        return totals, corrected

    def _find_brightest(self, sweep: Sweep, offset: Offset | None) -> int:
        """Find the slice with the largest sum. An empty slice wins only if all are empty."""
        axis, skips = self._options.axis, self._options.skip_no_data
        sweep = replace(sweep, region=around(self.picks, sweep.region, axis) or sweep.region)
        if offset:
            sums, counts = to_host(corrected_slice_sums(sweep, axis, offset, self._decoding))
        else:
            totals = slice_totals(
                sweep, axis, Accumulators.TOTAL | Accumulators.COUNT, skip_no_data=skips
            )
            total, count = to_host(totals.total), to_host(totals.count)
            sums, counts = (total - self._decoding.zero * count).sum(0), count.sum(0)
        low, high = sweep.region.ends[axis]
        indices = np.arange(low, high) if self.picks is None else np.sort(self.picks)
        if len(with_data := indices[counts[indices - low] > 0]):
            return int(with_data[sums[with_data - low].argmax()])
        return int(indices[0])
