"""Choose the bricks that a volume is cut into, and the tiles in which it is read."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.cancellation import results_of
from napari_brickpool.core.region import Shape, triple
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.volume import Volume

LARGEST_TILE_BYTES = 256 * MIB
_LEAST_TILE_SIDE = 16
_BRICK_SIDES, _MOST_PADDING = (32, 16, 8, 4, 2, 1), 0.25
_FLATTEST_BRICK, _LARGEST_BRICK = 16, 2**24


def brick_for(volume: Volume) -> Shape:
    """Take a Zarr array's chunks as bricks, unless the kernels would be slow on them."""
    if volume.brick is not None:
        return volume.brick
    if volume.zarr_array is not None and volume.chunk is not None:
        chunk = triple(map(min, volume.chunk, volume.shape))
        is_compact = (
            max(chunk) <= _FLATTEST_BRICK * min(chunk) and math.prod(chunk) <= _LARGEST_BRICK
        )
        if is_compact or volume.dtype == np.uint8 or isinstance(volume.path, Address):
            return chunk
    return plain_brick(volume.shape)


def plain_brick(shape: Shape) -> Shape:
    """Choose the largest sides, up to 32, that need little padding."""
    return triple(
        next(side for side in _BRICK_SIDES if -size % side <= _MOST_PADDING * size)
        for size in shape
    )


def tile_for(shape: Shape, brick: Shape, chunks: Iterable[Shape | None], voxel_bytes: int) -> Shape:
    """Choose a box of whole bricks, and if cheap of whole chunks, so that none is decoded twice."""
    known, counts = list(filter(None, chunks)), []
    for axis, size in enumerate(brick):
        sides = [size, *(chunk[axis] for chunk in known)]
        side = max(min(math.lcm(*sides), 4 * max(sides), shape[axis]), _LEAST_TILE_SIDE)
        counts.append(-(-side // size))
    most = LARGEST_TILE_BYTES // (math.prod(brick) * voxel_bytes)
    while max(counts) > 1 and math.prod(counts) > most:
        widest = max(range(3), key=lambda axis: (counts[axis] > 1) * counts[axis] * brick[axis])
        counts[widest] = -(-counts[widest] // 2)
    return triple(np.multiply(counts, brick))


class TileCache:
    """Keeps the last few tiles, so that threads that cut bricks from one tile decode it once."""

    def __init__(self, tile_bytes: int) -> None:
        self._room = max(LARGEST_TILE_BYTES // 4 // tile_bytes, 2)
        self._tiles: OrderedDict[Hashable, Future[NDArray[Any]]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, read: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        own = Future[NDArray[Any]]()
        with self._lock:
            tile = self._tiles.setdefault(key, own)
            self._tiles.move_to_end(key)
            if len(self._tiles) > self._room:
                self._tiles.popitem(last=False)
        if tile is own:
            try:
                own.set_result(read())
            except BaseException as error:  # those who wait for it must not wait for ever
                own.set_exception(error)
        return results_of([tile], lambda: None)[0]
