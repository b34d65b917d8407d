"""CRC-32C of each brick, and of what says where bricks lie and what they mean."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
from fastcrc.crc32 import iscsi as crc32c_of_run
from google_crc32c import extend
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.sidecar.meta import EXTRAS

META_CHECKSUM = "crc32c"

_COVERED = ("array_shape", "brick_shape", "channel_names", "ct_mask")
_RUN_BRICKS, _RUN_BYTES = 256, 8 * MIB
_BYTE_PLACES = np.arange(4)


def brick_checksums(bricks: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """`(channels, n, brick voxels)` to `(channels, n)`."""
    # This function keeps the GIL, which takes longer to hand over than a brick takes to sum.
    return np.array([list(map(crc32c, channel)) for channel in bricks], np.uint32)


def meta_checksum(meta: dict[str, Any], coords: NDArray[np.integer]) -> int:
    extras = {key: value for key, value in meta[EXTRAS].items() if key != META_CHECKSUM}
    text = json.dumps([*map(meta.get, _COVERED), extras], sort_keys=True)
    return int(crc32c(text.encode() + coords.astype("<i4").tobytes()))


def fail_checksums(bricks: NDArray[np.uint8], noted: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Say which of `(n, brick voxels)` differ from their `noted` checksums.

    The checksum of a run of bricks follows from theirs. So a run is summed in one call, during
    which other threads work, and its bricks are summed one by one only if that sum is wrong.
    """
    fails = np.zeros(len(bricks), bool)
    tables = _shift_tables(bricks.shape[1])
    for first in range(0, len(bricks), len(tables)):
        run = slice(first, first + len(tables))
        digits = _bytes_of(noted[run])
        following = np.arange(len(digits))[::-1, None]
        joined = np.bitwise_xor.reduce(tables[following, _BYTE_PLACES, digits], axis=None)
        if crc32c_of_run(bricks[run].data.cast("B")) != joined:
            fails[run] = brick_checksums(bricks[None, run])[0] != noted[run]
    return fails


@lru_cache(maxsize=8)
def _shift_tables(brick_voxels: int) -> NDArray[np.uint32]:
    """`[k, i, b]`: what a checksum's byte i of value b adds to a run's, if k more bricks follow."""
    tables = (np.arange(256, dtype=np.uint32) << 8 * _BYTE_PLACES[:, None]).astype(np.uint32)[None]
    if 2 * brick_voxels > _RUN_BYTES:
        return tables
    zeros, step = bytes(brick_voxels), np.zeros_like(tables[0])
    for bit in range(32):  # a CRC is linear, so each bit is followed through a brick on its own
        step[tables[0] & (1 << bit) != 0] ^= extend(1 << bit, zeros) ^ crc32c(zeros)
    while 2 * len(tables) <= min(_RUN_BRICKS, _RUN_BYTES // brick_voxels):
        tables, step = np.concatenate((tables, _shifted(tables, step))), _shifted(step, step)
    return tables


def _shifted(checksums: NDArray[np.uint32], table: NDArray[np.uint32]) -> NDArray[np.uint32]:
    digits = _bytes_of(checksums)
    return np.asarray(np.bitwise_xor.reduce([table[n].take(digits[..., n]) for n in range(4)]))


def _bytes_of(checksums: NDArray[np.uint32]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(checksums, "<u4")[..., None].view(np.uint8)
