"""The valid quads of some surfaces, on a device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.model.sections import Grid
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.sheets.sampler import precise

_QUADS_AT_ONCE = 2**20
_BYTES_PER_VERTEX = 56


class Mesh:
    """Quads are numbered surface by surface and row by row. None joins two surfaces."""

    def __init__(
        self, grids: Sequence[Grid], quads: Sequence[NDArray[np.bool_]], device: torch.device
    ) -> None:
        sizes = [grid.size // 3 for grid in grids]
        check_result_fits(_BYTES_PER_VERTEX * sum(sizes), device, "That surface")
        tops, bottoms = [], []
        for first, grid, own in zip(np.cumsum([0, *sizes[:-1]]), grids, quads, strict=True):
            rows, columns = own.nonzero()
            tops.append(first + rows * grid.shape[1] + columns)
            bottoms.append(tops[-1] + grid.shape[1])
        self._vertices, self._top, self._bottom = (
            torch.from_numpy(np.concatenate(parts)).to(device)
            for parts in ([grid.reshape(-1, 3) for grid in grids], tops, bottoms)
        )
        # A vertex takes the normals of its valid quads, each by its area.
        self._normals = torch.zeros_like(self._vertices)
        for first in range(0, len(self._top), _QUADS_AT_ONCE):
            corners = self._corners(slice(first, first + _QUADS_AT_ONCE))
            a, b, c, d = (self._vertices[each] for each in corners)
            normals = torch.linalg.cross(c - b, d - a)
            for each in corners:
                self._normals.index_add_(0, each, normals)
        self._normals = torch.nn.functional.normalize(self._normals, dim=1)

    def at(self, quads: Tensor, down: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
        """Give points and unit normals at shares from 0 to 1 of each quad. No area gives NaN."""
        corners, down, across = self._corners(quads), down[..., None], across[..., None]

        def blend(values: Tensor) -> Tensor:
            a, b, c, d = (precise(values[each], values.device) for each in corners)
            return a.lerp(b, across).lerp(c.lerp(d, across), down)

        normals = blend(self._normals)
        length = normals.norm(dim=-1, keepdim=True)
        return blend(self._vertices), normals / length.where(length > 0, math.nan)

    def _corners(self, quads: Tensor | slice) -> tuple[Tensor, ...]:
        top, bottom = self._top[quads], self._bottom[quads]
        return top, top + 1, bottom, bottom + 1
