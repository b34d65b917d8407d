"""`Bundle`: a camera's rays as the kernels take them, cut down to any box of voxels."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.region import Region, Shape, other_axes, triple
from napari_brickpool.kernels.constants import RAY_BITS
from napari_brickpool.kernels.interface import Rays
from napari_brickpool.model.casting import Shot
from napari_brickpool.sheets.sampler import precise

Place = tuple[slice, slice]
"""A rectangle of the picture."""

_ONE = 2**RAY_BITS


class Bundle:
    """A ray takes one voxel on each plane of the axis along which it runs most steeply.

    So a voxel's place on a ray does not depend on the box, and boxes share no samples.
    """

    def __init__(self, shot: Shot, device: torch.device) -> None:
        self._shot, self._device, camera = shot, device, shot.camera
        self.axis = axis = int(np.argmax(np.abs(camera.forward)))
        self.is_backward = camera.forward[axis] < 0
        self.slope = np.divide(camera.forward, camera.forward[axis])
        """What a ray covers from one plane to the next."""
        steps = np.vstack((camera.corner, camera.axes[:2]))
        self._at_plane_0 = steps - np.outer(steps[:, axis], self.slope)
        """Where the first ray meets plane 0, and what each row and each column add to that."""
        self._heights = steps[:, axis]
        fixed = np.vstack((self._at_plane_0, self.slope))[:, other_axes(axis)] * _ONE
        self._fixed = fixed.round().astype(np.int64).T.tolist()

    def within(self, box: Region) -> tuple[Place, Rays] | None:
        """Give the rays that may meet a box, or None if it is out of the picture."""
        camera, axis = self._shot.camera, self.axis
        corners = camera.locate(np.array(list(product(*box.ends))) - 0.5)[:, :2]
        low, high = np.clip((corners.min(0) - 1, corners.max(0) + 2), 0, camera.size).astype(int)
        if (low >= high).any():
            return None
        rows, columns = place = slice(low[0], high[0]), slice(low[1], high[1])
        row, column = self._pixels(rows)[:, None], self._pixels(columns)
        starts = torch.stack(
            [
                row * down + (first + _ONE // 2) + column * right
                for first, down, right, _ in self._fixed
            ]
        )
        front, back = box.ends[axis]
        near, far = torch.full_like(starts[0], front), torch.full_like(starts[0], back)
        for start, (*_, slope), other in zip(starts, self._fixed, other_axes(axis), strict=True):
            least, stop = (end * _ONE for end in box.ends[other])
            if slope:
                enters, leaves = (least, stop - 1) if slope > 0 else (stop - 1, least)
                near = torch.maximum(near, -((start - enters) // slope))
                far = torch.minimum(far, (leaves - start) // slope + 1)
            else:
                far.masked_fill_((start < least) | (start >= stop), front)
        near, far = self._cut(near, far, row, column)
        spans = torch.stack((near, torch.maximum(near, far))).clamp_(front, back).int()
        slopes = self._fixed[0][3], self._fixed[1][3]
        return place, Rays(axis, starts, slopes, spans, self.is_backward)

    def points(self, rows: Tensor, columns: Tensor, planes: Tensor) -> Tensor:
        """Give the float32 `(N, 3)` points at which some pixels' rays meet their planes."""
        first, down, across, slope = precise(
            np.vstack((self._at_plane_0, self.slope)), self._device
        )
        steps = (index[:, None] for index in (rows, columns, planes))
        return sum(map(torch.mul, steps, (down, across, slope)), first).float()

    def voxel(self, plane: int) -> Shape:
        """Give the voxel that the first pixel's ray takes on a plane."""
        others = [first + _ONE // 2 + plane * slope >> RAY_BITS for first, *_, slope in self._fixed]
        return triple(np.insert(others, self.axis, plane))

    def depths(self, planes: Tensor) -> Tensor:
        """Turn a picture of planes into one of depths, as the camera counts them."""
        (first, down, across), camera = self._heights.tolist(), self._shot.camera
        row, column = (self._pixels(slice(0, side)) for side in camera.size)
        heights: Tensor = row[:, None] * down + first + column * across
        return (planes - heights) / camera.forward[self.axis]

    def _pixels(self, span: slice) -> Tensor:
        return torch.arange(span.start, span.stop, device=self._device)

    def _cut(self, near: Tensor, far: Tensor, row: Tensor, column: Tensor) -> tuple[Tensor, Tensor]:
        if (cut := self._shot.cut) is None:
            return near, far
        normal = np.divide(cut.normal, np.linalg.norm(cut.normal))
        (first, down, across), rise = (self._at_plane_0 @ normal).tolist(), self.slope @ normal
        # The slack keeps the voxels that lie exactly on the plane.
        first -= np.dot(cut.point, normal) + 1e-6
        height = precise(row, self._device) * down + first + precise(column, self._device) * across
        if abs(rise) < 1e-12:
            return near, far.where(height <= 0, near)
        crossing = (height / -rise).clamp_(-(2**30), 2**30)
        if rise > 0:
            return near, torch.minimum(far, crossing.floor_().long() + 1)
        return torch.maximum(near, crossing.ceil_().long()), far
