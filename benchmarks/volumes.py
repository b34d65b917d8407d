"""Sidecars with the shape and occupancy of Scroll 1's normals."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from napari_brickpool.io.sidecar.atomic_swap import replacing
from napari_brickpool.io.sidecar.meta import grid_shape
from napari_brickpool.io.sidecar.writer import Batch, write_sidecar

BRICK, OCCUPANCY = 32, 0.2725
_LAYERS_AT_ONCE = 8


def volume(
    folder: Path,
    depth: int,
    side: int,
    *,
    occupancy: float = OCCUPANCY,
    names: Sequence[str] = ("nx", "ny"),
) -> Path:
    """A drifting column of bricks full of random bytes, written unless it is there already."""
    path = folder / f"{'-'.join(names)}-{depth}x{side}-{occupancy}"
    shape, brick = (depth, side, side), (BRICK,) * 3
    layers, rows, _ = grid_shape(shape, brick)
    y, x = (np.indices((rows, rows)) + 0.5) / rows - 0.5

    def layer(z: int) -> Batch:
        radius = np.hypot(y - 0.1 * np.sin(z / 19), x - 0.1 * np.cos(z / 27))
        cells = np.argwhere(np.pi * radius**2 <= max(occupancy, np.pi * radius.min() ** 2))
        bricks = np.random.PCG64(z).random_raw((2, len(cells), BRICK**3 // 8)).view(np.uint8)
        bricks *= (bricks[0] ^ bricks[1]) > 15  # one voxel in 16 has no data
        return np.insert(cells, 0, z, axis=1), bricks[: len(names)]

    def batches() -> Iterator[Batch]:
        with ThreadPoolExecutor() as executor:
            for first in range(0, layers, _LAYERS_AT_ONCE):
                yield from executor.map(layer, range(layers)[first : first + _LAYERS_AT_ONCE])

    if not path.exists():
        with replacing(path, False, lambda: None) as draft:
            write_sidecar(draft, shape, brick, names, batches(), {})
    return path


def channel_files(path: Path) -> list[Path]:
    return sorted(path.glob("channel_*.u8"))


def stored_bytes(path: Path) -> int:
    return sum(file.stat().st_size - BRICK**3 for file in channel_files(path))
