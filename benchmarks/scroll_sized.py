"""A sidecar with the shape and occupancy of Scroll 1's normals, and a plain NumPy reader for it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.formats.sidecar_meta import grid_shape
from napari_brickpool.formats.sidecar_writer import Batch, write_sidecar

SIDE, BRICK, OCCUPANCY = 2044, 32, 0.2725


def write(folder: Path, depth: int) -> None:
    """A drifting column of bricks, full of random bytes; one voxel in 16 has no data."""
    shape, brick = (depth, SIDE, SIDE), (BRICK,) * 3
    layers, rows, _ = grid_shape(shape, brick)
    rng = np.random.default_rng(0)

    def batches() -> Iterator[Batch]:
        y, x = (np.indices((rows, rows)) + 0.5) / rows - 0.5
        for z in range(layers):
            radius = np.hypot(y - 0.1 * np.sin(z / 19), x - 0.1 * np.cos(z / 27))
            cells = np.argwhere(np.pi * radius**2 < OCCUPANCY)
            words = rng.bit_generator.random_raw((2, len(cells), BRICK**3 // 8))
            bricks = words.view(np.uint8)
            bricks *= (bricks[0] ^ bricks[1]) > 15
            yield np.insert(cells, 0, z, axis=1), bricks

    write_sidecar(folder, shape, brick, ["nx", "ny"], batches())


class PlainReader:
    """Voxels straight from the files, sharing no code with the pool."""

    def __init__(self, folder: Path) -> None:
        self.table = np.load(folder / "table.npy")
        self._channels = [
            np.memmap(folder / f"channel_{index}.u8", np.uint8, "r").reshape(-1, *(BRICK,) * 3)
            for index in range(2)
        ]

    def at(self, z: NDArray, y: NDArray, x: NDArray) -> NDArray[np.uint8]:
        row = self.table[z // BRICK, y // BRICK, x // BRICK]
        return np.stack([rows[row, z % BRICK, y % BRICK, x % BRICK] for rows in self._channels])
