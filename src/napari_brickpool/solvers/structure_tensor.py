"""The structure tensor of a block of a scan, which gives the direction across its sheets."""

import math
from functools import partial
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.errors import BrickpoolError, DoesNotFit
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.core.sizes import GIB, Budget, format_size
from napari_brickpool.kernels.interface import Filters
from napari_brickpool.kernels.tensors import allocate, as_values
from napari_brickpool.model.solving import RHOS, SIGMAS, Scales
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import Sampler

BYTES_PER_VOXEL = 52
"""The most temporaries for each voxel of a block and its halo."""

_TRUNCATE = 4
"""A Gaussian ends at this many standard deviations, as SciPy's does."""
_LEAST_BLUR = 0.8
"""A narrower Gaussian has too few taps to give a true slope, which would tilt the normals."""
_FAINT_LEVELS = 3
"""An edge of fewer grey levels shows no direction. Compression leaves such steps in the air, and
they are as coherent as a sheet."""
_MANY_LEVELS, _LEAST_CHANGES = 32, 0.1
"""A scan has this many values besides 0, and this share of them differ from their neighbour. Any
other image may hold labels, between which one level is a true edge."""
_SAMPLED_BRICKS, _SAMPLED_VOXELS, _LEAST_SIDE = 32, 2**16, 32
_MOST_WORKING_BYTES = {"cpu": GIB, "other": 8 * GIB}
"""Larger tiles waste less on their halos, but take longer to cancel."""


class StructureTensor:
    """Gives the directions of any block of a scan.

    The grey level is taken once, from a sample of what is loaded. Beyond that, a voxel's result
    depends only on the scan within `halo` of it, so blocks leave no seam.
    """

    def __init__(self, scan: MaskedField, scales: Scales) -> None:
        field, self.scan = scan.field, scan
        storage = self._storage = field.pool.storage
        if field.kind.is_directional or field.pool.channels > 1:
            raise BrickpoolError(
                f"Normals are estimated from a scan of one channel, and {field.found.name} is "
                f"{field.kind.label} with {field.pool.channels}. Give the scan."
            )
        scan.check(storage.region)
        self.scales = Scales(
            sigma := checks.number("sigma", scales.sigma, *SIGMAS),
            rho := checks.number("rho", scales.rho, *RHOS),
            checks.number("The least coherence", scales.least_coherence, 0, 1),
        )
        sides = Sampler(field).sides_in_shortest
        blurs = [_gaussian(max(sigma / side, min(sigma, _LEAST_BLUR))) for side in sides]
        some = self._some_values()
        windows, gain = [_gaussian(rho / side) for side in sides], _gain(some[0])
        slopes = [_of_differences(b) * gain / side for b, side in zip(blurs, sides, strict=True)]
        as_taps = partial(torch.tensor, dtype=torch.float32, device=storage.device)
        blur, slope, window = (tuple(map(as_taps, each)) for each in (blurs, slopes, windows))
        self._filters = Filters(blur, slope, window)
        self.halo = self._filters.halo
        height = _FAINT_LEVELS * _grey_step(*some) * gain
        self._trace_of_edge = height**2 / (2 * math.pi * sigma * math.sqrt(2 * rho**2 + sigma**2))
        spread = math.prod(b @ b * w.max() for b, w in zip(blurs, windows, strict=True))
        self._trace_of_pair = height**2 * spread
        """The trace of a faint step between only two voxels. Anything weaker is always noise."""
        # A box of this reach gives its middle plane the weight that blur and window together do.
        reaches = math.sqrt(math.pi / 2) * math.hypot(sigma, rho) / np.array(sides)
        self._reach = triple(np.minimum(np.ceil(reaches), np.subtract(self.halo, 1)))

    def working_bytes(self, shape: Shape) -> int:
        return BYTES_PER_VOXEL * math.prod(np.add(shape, np.multiply(self.halo, 2)).tolist())

    def check_fits(self, shape: Shape, budget: Budget, share: int = 1) -> None:
        """Raise unless the work on a block takes at most one in `share` parts of the budget."""
        if (need := share * self.working_bytes(shape)) > budget.for_one:
            raise DoesNotFit(
                f"Estimating normals with this sigma and rho needs {format_size(need)}, but only "
                f"{format_size(budget.for_one)} may be used ({budget.origin}). Allow more memory, "
                "or lower them."
            )

    def tile(self, shape: Shape, unit: Shape, nbytes: int) -> Shape:
        """Cut a `shape` of `unit`s into near-cubes that fit, and give their sides in units."""
        device, whole = self._storage.device.type, np.array(shape)
        nbytes = min(nbytes, _MOST_WORKING_BYTES.get(device, _MOST_WORKING_BYTES["other"]))
        cuts, tile = np.ones(3, int), whole
        while self.working_bytes(triple(tile * unit)) > nbytes and tile.max() > 1:
            cuts[np.argmax(tile * unit * (tile > 1))] += 1
            tile = -(-whole // cuts)
        return triple(tile)

    def parts(self, region: Region, budget: Budget) -> list[Region]:
        """Cut a region into parts that fit a budget."""
        self.check_fits(triple(np.minimum(region.shape, _LEAST_SIDE)), budget)
        tile = self.tile(region.shape, (1, 1, 1), budget.for_one)
        starts = product(*map(range, region.start, region.stop, tile))
        return [Region(triple(each), triple(np.add(each, tile))).clip(region) for each in starts]

    def directions(self, region: Region) -> Tensor:
        """Give `(4, dz, dy, dx)`: the unit normal's z, y and x, with z >= 0, and its coherence.

        All four are NaN where the scan has no data. A nearly constant scan has no coherence.
        """
        values = self._values(around := _grown(region, self.halo))
        near = _grown(region, self._reach)
        near = Region(near.start, triple(np.add(near.stop, 1)))  # and each one's next voxel
        least_traces = self._least_traces(values[near.inside(around)], near)
        return self._storage.kernels.directions(values, self._filters, least_traces)

    def compile(self) -> None:
        """Wait for the kernels now, where a progress bar can say so. A pager's thread has none."""
        blank = torch.zeros([2 * side + 1 for side in self.halo], device=self._storage.device)
        self._storage.kernels.directions(blank, self._filters, blank[:1, :1, :1].clone())

    def encoded(self, region: Region) -> Tensor:
        """Give `(3, dz, dy, dx)` bytes: nx, ny, and the coherence from 1 to 255. 0 is no data."""
        directions = self.directions(region)
        return self._storage.kernels.encode_directions(directions, self.scales.least_coherence)

    def _values(self, around: Region) -> Tensor:
        """Read a block as floats. What is not loaded counts as no data."""
        held = around.clip(self._storage.region)
        values = as_values(self.scan.stored(held), self.scan.field.codec.format)[0]
        if held == around:
            return values
        block = allocate(around.shape, torch.float32, values.device, math.nan)
        block[held.inside(around)] = values
        return block

    def _some_values(self) -> NDArray[np.float64]:
        """Give `(2, n)`: some finite values, and that of the next voxel along x after each."""
        values = as_values(self._storage.scattered_voxels(_SAMPLED_BRICKS), self._storage.format)[0]
        pairs = torch.stack((values[:-1], values[1:]))[:, :: len(values) // _SAMPLED_VOXELS | 1]
        some = to_host(pairs.contiguous()).astype(float)
        return np.asarray(some[:, np.isfinite(some[0])])

    def _least_traces(self, values: Tensor, near: Region) -> Tensor:
        """Give the trace under which each voxel is too faint, from the `values` within reach.

        Missing data weakens a tensor by about the square of the share that is there. That
        share is counted in whole numbers, which do not depend on where a block was cut.
        """
        held = near.clip(self._storage.region).inside(near)
        widths = [2 * reach + 1 for reach in self._reach]
        if not values[held].sum().isnan():  # the data are a box, so each axis is counted alone
            lines = [values.new_zeros(side) for side in near.shape]
            for line, part in zip(lines, held, strict=True):
                line[part] = 1
            z, y, x = map(_run_sums, (line[:-1] for line in lines), widths)
            counts = z[:, None, None] * y[:, None] * x
        else:
            counts = _gives_a_gradient(values, held)
            for axis, dtype in enumerate((torch.uint8, torch.int16, torch.float32)):
                counts = _run_sums(counts.to(dtype), widths[axis], axis)
        traces = counts.square_().mul_(self._trace_of_edge / math.prod(widths) ** 2)
        return traces.clamp_(min=self._trace_of_pair)


def _gives_a_gradient(values: Tensor, held: tuple[slice, ...]) -> Tensor:
    """Mark the voxels with data whose next voxel along z, y or x has data too.

    A gradient is a difference of neighbours, so a lone voxel adds nothing to a tensor.
    """
    is_missing = values.isnan()
    gaps = torch.zeros_like(is_missing)
    gaps[held] = is_missing[held]
    is_lone = gaps[1:, :-1, :-1] & gaps[:-1, 1:, :-1] & gaps[:-1, :-1, 1:]
    return ~(is_lone | is_missing[:-1, :-1, :-1])


def _grown(region: Region, margin: Shape) -> Region:
    return Region(triple(np.subtract(region.start, margin)), triple(np.add(region.stop, margin)))


def _run_sums(counts: Tensor, width: int, axis: int = 0) -> Tensor:
    """Add up each run of `width` entries along an axis. Halving is quicker than `cumsum`."""
    if width == 1:
        return counts
    halves, length = _run_sums(counts, width // 2, axis), counts.shape[axis] - width + 1
    sums = halves.narrow(axis, 0, length) + halves.narrow(axis, width // 2, length)
    return sums.add_(counts.narrow(axis, width - 1, length)) if width % 2 else sums


def _gain(values: NDArray[np.float64]) -> float:
    """Choose a power of two that keeps the squares of very small or large floats in range."""
    sizes = np.abs(values[values != 0])
    return 2.0 ** -max(math.frexp(np.median(sizes))[1], -120) if len(sizes) else 1


def _grey_step(values: NDArray[np.float64], following: NDArray[np.float64]) -> float:
    """Give the step from one grey level to the next. For true floats it is next to nothing.

    It is 0 if the values may be labels. Smooth air alone looks like those, and so gets normals.
    """
    is_pair = (values != 0) & (following != 0) & np.isfinite(following)
    levels, changes = np.unique(values[is_pair]), (values != following)[is_pair]
    is_scan = len(levels) >= _MANY_LEVELS and changes.mean() >= _LEAST_CHANGES
    return float(np.diff(levels).min()) if is_scan else 0


def _gaussian(deviation: float) -> NDArray[np.float64]:
    reach = int(_TRUNCATE * deviation + 0.5)
    taps = np.exp(-0.5 * np.square(np.arange(-reach, reach + 1) / deviation))
    return np.asarray(taps / taps.sum())


def _of_differences(blur: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the taps that turn the differences of neighbours into the blurred values' slope."""
    taps = -np.cumsum(blur * (np.arange(len(blur)) - len(blur) // 2))[:-1]
    return np.asarray(taps / taps.sum())
