"""The baselines, which share no code with the pool: plain indexing, and a dense torch array."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.volumes import BRICK, channel_files

_SLAB_ROWS = 256 * 2**20 // BRICK**3


class PlainPool:
    """What users run today: a fancy-indexed memmap, pageable copies, and advanced indexing."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self.shape = tuple(json.loads((path / "meta.json").read_text())["array_shape"])
        table = np.load(path / "table.npy")
        rows, files = np.arange(table.max() + 1), channel_files(path)
        self.table = torch.from_numpy(table).to(device)
        self.slots = torch.empty(
            (len(files), len(rows), BRICK**3), dtype=torch.uint8, device=device
        )
        for channel, file in enumerate(files):
            stored = np.memmap(file, np.uint8, "r").reshape(len(rows), -1)
            for first in range(0, len(rows), _SLAB_ROWS):
                slab = slice(first, first + _SLAB_ROWS)
                self.slots[channel, slab] = torch.from_numpy(stored[rows[slab]]).to(device)

    def gather(self, points: Tensor) -> Tensor:
        """int64 `(..., 3)` to `(C, ...)`."""
        cell = torch.div(points, BRICK, rounding_mode="floor")
        z, y, x = (points - cell * BRICK).unbind(-1)
        slot = self.table[cell.unbind(-1)].long()
        return self.slots[:, slot, (z * BRICK + y) * BRICK + x]

    def plane_points(self, axis: int) -> Tensor:
        """The coordinates of plane 0 across `axis`, as `(H, W, 3)`."""
        sides = [1 if each == axis else side for each, side in enumerate(self.shape)]
        ranges = (torch.arange(side, device=self.slots.device) for side in sides)
        return torch.stack(torch.meshgrid(*ranges, indexing="ij"), -1).squeeze(axis)

    def plane(self, points: Tensor, axis: int, index: int) -> Tensor:
        points[..., axis] = index
        return self.gather(points)

    def dense(self, layers: slice = slice(0, None)) -> Tensor:
        """`(C, z, y, x)`, of these layers of bricks."""
        table, (depth, height, width) = self.table[layers], self.shape
        depth = min(len(table) * BRICK, depth - layers.start * BRICK)
        dense = self.slots.new_empty((len(self.slots), depth, height, width))
        for layer, rows in enumerate(table):
            bricks = self.slots[:, rows.long()].unflatten(-1, (BRICK,) * 3)
            slab = bricks.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
            top = layer * BRICK
            dense[:, top : top + BRICK] = slab[:, : depth - top, :height, :width]
        return dense


def along_z(statistic: str, slabs: Iterable[Tensor]) -> Tensor:
    """The sum, mean or stdev over `(C, dz, H, W)` slabs, skipping no data."""
    sums: dict[str, Tensor] = {}

    def add(name: str, values: Tensor) -> None:
        flat = values.select(-3, 0) if values.shape[-3] == 1 else values.sum(-3, dtype=torch.int32)
        sums[name] = sums[name].add_(flat) if name in sums else flat.to(torch.int32, copy=True)

    for slab in slabs:
        add("total", slab)
        if statistic != "sum":
            add("count", slab.amax(0) != 0)
        if statistic == "stdev":
            add("squares", slab.int().square_())
    if statistic == "sum":
        return sums["total"].long()
    mean = sums["total"].double() / sums["count"]
    if statistic == "mean":
        return mean.float()
    return (sums["squares"].double() / sums["count"] - mean**2).sqrt().float()
