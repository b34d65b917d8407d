"""CRC-32C of each brick, and of the numbers that say where bricks lie."""

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.region import Shape


def brick_checksums(bricks: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """`(channels, n, brick voxels)` to `(channels, n)`."""
    return np.array([list(map(crc32c, channel)) for channel in bricks], np.uint32)


def geometry_checksum(shape: Shape, brick: Shape, coords: NDArray[np.integer]) -> int:
    return int(crc32c(np.vstack((shape, brick, coords)).astype("<i4").tobytes()))
