"""Reads and gathers that first ask for the bricks that they touch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.region import Region, Shape
from napari_brickpool.kernels.interface import Backend, allocate
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.pager import Pager
from napari_brickpool.sources.partition import View, pieces

_POINTS_AT_ONCE = 2**18


def read(pager: Pager, kernels: Backend, view: View, device: torch.device) -> Tensor:
    def read_part(part: View) -> Tensor:
        with pager.holding(part.stored_cells(pager.source), is_scan=is_scan) as bricks:
            return kernels.read(bricks, part.region.start, part.step, part.shape)

    count = len(view.stored_cells(pager.source))
    is_scan = pager.is_scan(count)
    if count <= pager.piece_bricks:
        return read_part(view)
    out = allocate((pager.source.channels, *view.shape), torch.uint8, device)
    for piece in pieces(pager.source, view.region, pager.piece_bricks, (0, 1, 2)):
        if (found := view.part_in(piece)) is not None:
            out[:, *found[1]] = read_part(found[0])
    return out


def gather(pager: Pager, kernels: Backend, points: Tensor, origin: Shape, region: Region) -> Tensor:
    """Points are grouped by brick on the host, so that each brick is loaded once."""
    source = pager.source
    cells = np.concatenate(
        [
            _cells_of(to_host(part) + origin, pager, region)
            for part in torch.split(points, _POINTS_AT_ONCE)
        ]
    )
    wanted = np.unique(cells[cells >= 0]).astype(np.intp)
    if len(wanted) <= pager.piece_bricks:
        with pager.holding(wanted) as bricks:
            return kernels.gather(bricks, points, origin)

    out = allocate((len(points), source.channels), torch.uint8, points.device, fill=0)
    order = np.argsort(cells)
    cells, is_scan = cells[order], pager.is_scan(len(wanted))
    for first in range(0, len(wanted), pager.piece_bricks):
        batch = wanted[first : first + pager.piece_bricks]
        start, stop = np.searchsorted(cells, (batch[0], batch[-1] + 1))
        with pager.holding(batch, is_scan=is_scan) as bricks:
            for chosen in torch.split(torch.from_numpy(order[start:stop]), _POINTS_AT_ONCE):
                index = chosen.to(points.device)
                out[index] = kernels.gather(bricks, points[index], origin)
    return out


def _cells_of(zyx: NDArray[np.integer], pager: Pager, region: Region) -> NDArray[np.int32]:
    """-1 where there is nothing to load."""
    table = pager.source.table
    is_inside = ((zyx >= region.start) & (zyx < region.stop)).all(axis=1)
    cells = np.ravel_multi_index(tuple((zyx // pager.source.brick_shape).T), table.shape, "clip")
    return np.where(is_inside & (table.take(cells) != 0), cells, -1).astype(np.int32)
