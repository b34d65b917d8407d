"""`Bundle`: a camera's rays as the kernels take them, cut down to any box of voxels."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.region import Region, Shape
from napari_brickpool.kernels.bricks import depth_first
from napari_brickpool.kernels.constants import NO_HIT, RAY_BITS, STEEPEST, TICKS
from napari_brickpool.kernels.interface import Rays
from napari_brickpool.model.casting import Shot
from napari_brickpool.sheets.sampler import precise

Place = tuple[slice, slice]
"""A rectangle of the picture."""

_ONE, _FAR = 2**RAY_BITS, 2**30


class Bundle:
    """A ray is a row of evenly spaced points, its ticks, which are numbered away from the viewer.

    A sum has one tick on each plane of the axis along which the rays run most steeply, so that
    all of its samples stand for equal lengths. A maximum or a surface must not miss the corner of
    a voxel, so it has `TICKS` ticks for each plane. A tick's voxel does not depend on the box, and
    boxes share no ticks.
    """

    def __init__(self, shot: Shot, brick: Shape, device: torch.device) -> None:
        self._shot, self._device, camera = shot, device, shot.camera
        self.ticks = TICKS if shot.mode in ("lit", "max") else 1
        # Neighbours on one plane of x share no cache line, so z or y is taken where possible.
        handicap = STEEPEST if self.ticks > 1 and brick[2] >= STEEPEST else 1
        self.axis = axis = int(np.argmax(np.abs(camera.forward) / (1, 1, handicap)))
        self.stride = np.divide(camera.forward, abs(camera.forward[axis]))
        """What a ray covers from one plane to the next."""
        self._tick = self.stride / self.ticks
        steps = np.vstack((camera.corner, camera.axes[:2]))
        self._leads = (steps[:, axis] + (0.5, 0, 0)) / self._tick[axis] - (0.5, 0, 0)
        """The first pixel's tick at a depth of 0, and what each row and each column add to it."""
        self._at_tick_0 = steps - np.outer(self._leads, self._tick)
        fixed = np.vstack((self._at_tick_0 + np.outer((0.5, 0, 0), (1, 1, 1)), self._tick)) * _ONE
        # A rounded slope makes a ray drift, so it is made true at the camera and not at tick 0.
        fixed[0] += (fixed[3] - fixed[3].round()) * self._leads[0]
        self._fixed = fixed.round().astype(np.int64).T.tolist()
        """For z, y and x: the first pixel's start, and what a row, a column and a tick add."""

    def within(self, box: Region) -> tuple[Place, Rays] | None:
        """Give the rays that may meet a box, or None if it is out of the picture."""
        camera = self._shot.camera
        corners = camera.locate(np.array(list(product(*box.ends))) - 0.5)[:, :2]
        low, high = np.clip((corners.min(0) - 1, corners.max(0) + 2), 0, camera.size).astype(int)
        if (low >= high).any():
            return None
        rows, columns = place = slice(low[0], high[0]), slice(low[1], high[1])
        row, column = self._pixels(rows)[:, None], self._pixels(columns)
        starts, (near, far) = self._starts(row, column), self._uncut(row, column)
        for start, (*_, slope), ends in zip(starts, self._fixed, box.ends, strict=True):
            least, stop = (end * _ONE for end in ends)
            if slope:
                enters, leaves = (least, stop - 1) if slope > 0 else (stop - 1, least)
                near = torch.maximum(near, -((start - enters) // slope))
                far = torch.minimum(far, (leaves - start) // slope + 1)
            else:
                far = far.where((start >= least) & (start < stop), -_FAR)
        spans = torch.stack((near, far)).mul_(near < far).int()
        shape, slopes = spans.shape[1:], tuple(slope for *_, slope in self._fixed)
        across = torch.stack([start.expand(shape) for start in depth_first(starts, self.axis)[1:]])
        return place, Rays(self.axis, across, depth_first(slopes, self.axis), spans)

    def positions(self, rows: Tensor, columns: Tensor, ticks: Tensor) -> tuple[Tensor, Tensor]:
        """Give the float32 `(N, 3)` points of some pixels' ticks, and their int64 voxels."""
        pairs = zip(self._starts(rows, columns), self._fixed, strict=True)
        fixed = torch.stack([start + ticks.long() * slope for start, (*_, slope) in pairs], 1)
        return (fixed - _ONE // 2) / _ONE, fixed >> RAY_BITS

    def depths(self, hits: Tensor) -> Tensor:
        """Turn a picture of ticks into one of depths, as the camera counts them. NO_HIT is NaN."""
        (first, down, across), camera = self._leads.tolist(), self._shot.camera
        row, column = (self._pixels(slice(0, side)) for side in camera.size)
        ticks: Tensor = hits - (row[:, None] * down + first + column * across)
        ticks /= self.ticks * abs(camera.forward[self.axis])
        return ticks.masked_fill_(hits == NO_HIT, np.nan)

    def _pixels(self, span: slice) -> Tensor:
        return torch.arange(span.start, span.stop, device=self._device)

    def _starts(self, row: Tensor, column: Tensor) -> tuple[Tensor, ...]:
        """Give z, y and x at tick 0. Where all rays share one, it is a single number."""
        return tuple(
            row * down + first + column * right if down or right else row.new_full((), first)
            for first, down, right, _ in self._fixed
        )

    def _uncut(self, row: Tensor, column: Tensor) -> tuple[Tensor, Tensor]:
        """Give the first tick that the cut leaves, and the stop."""
        far = row.new_full((len(row), len(column)), _FAR)
        if (cut := self._shot.cut) is None:
            return -far, far
        normal = np.divide(cut.normal, np.linalg.norm(cut.normal))
        (first, down, across), rise = (self._at_tick_0 @ normal).tolist(), self._tick @ normal
        # The slack keeps the voxels that lie exactly on the plane.
        first -= np.dot(cut.point, normal) + 1e-6
        height = precise(row, self._device) * down + first + precise(column, self._device) * across
        if abs(rise) < 1e-14:
            return -far, far.where(height <= 0, -far)
        crossing = (height / -rise).clamp_(-_FAR, _FAR)
        return (-far, crossing.floor_().long() + 1) if rise > 0 else (crossing.ceil_().long(), far)
