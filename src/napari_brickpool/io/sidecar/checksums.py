"""Compute the CRC-32C checksums of bricks, and of a sidecar's metadata and coordinates."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
from fastcrc.crc32 import iscsi as crc32c_of_run
from google_crc32c import extend
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.io.sidecar.meta import EXTRAS

META_CHECKSUM = "crc32c"

_COVERED = ("array_shape", "brick_shape", "channel_names", "ct_mask")


def brick_checksums(bricks: NDArray[Any]) -> NDArray[np.uint32]:
    """Give the `(channels, n)` checksums of `(channels, n, brick voxels)` bricks."""
    # This function keeps the GIL, which takes longer to hand over than a brick takes to sum.
    return np.array([list(map(crc32c, channel)) for channel in bricks.view(np.uint8)], np.uint32)


def meta_checksum(meta: dict[str, Any], coords: NDArray[np.integer]) -> int:
    extras = {key: value for key, value in meta[EXTRAS].items() if key != META_CHECKSUM}
    text = json.dumps([*map(meta.get, _COVERED), extras], sort_keys=True)
    return int(crc32c(text.encode() + coords.astype("<i4").tobytes()))


def fail_checksums(
    bricks: NDArray[np.uint8], noted: NDArray[np.uint32], joined: int
) -> NDArray[np.bool_]:
    """Say which of `(n, brick voxels)` differ from their `noted` checksums.

    `joined` is what `join_checksums` gives for these bricks. They are summed in one call, during
    which other threads work, and one by one only if that sum is wrong.
    """
    if crc32c_of_run(bricks.data.cast("B")) == joined:
        return np.zeros(len(bricks), bool)
    return np.asarray(brick_checksums(bricks[None])[0] != noted)


def join_checksums(noted: NDArray[np.uint32], length: int, brick_voxels: int) -> list[int]:
    """Work out the checksum of each run of `length` bricks from the `noted` ones of its bricks.

    The last run may be shorter. Neighbours are joined in pairs, until one is left of each run.
    """
    whole, rest = divmod(len(noted), length)
    levels = (length - 1).bit_length()
    # Runs are padded in front with 0, the checksum of no bytes.
    runs = np.zeros((whole + (rest > 0), 2**levels), np.uint32)
    runs[:whole, -length:] = noted[: whole * length].reshape(whole, length)
    runs[whole:, runs.shape[1] - rest :] = noted[whole * length :]
    for level in range(levels):
        runs = shifted(runs[:, ::2], shift_table(brick_voxels, level)) ^ runs[:, 1::2]
    return list(map(int, runs[:, 0]))


@lru_cache(maxsize=128)
def shift_table(nbytes: int, doublings: int = 0) -> NDArray[np.uint32]:
    """Tabulate what a checksum adds to that of a longer run, if `nbytes << doublings` bytes follow.

    Entry `[i, b]` is the share of the checksum's byte i, when that byte has the value b.
    """
    if doublings:
        half = shift_table(nbytes, doublings - 1)
        return shifted(half, half)
    values = np.arange(256) << 8 * np.arange(4)[:, None]
    zeros, table = bytes(nbytes), np.zeros(values.shape, np.uint32)
    for bit in range(32):  # a CRC is linear, so each bit is followed through the bytes on its own
        table[values & (1 << bit) != 0] ^= extend(1 << bit, zeros) ^ crc32c(zeros)
    return table


def shifted(checksums: NDArray[np.uint32], table: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Apply a `shift_table` to each of `checksums`."""
    digits = np.ascontiguousarray(checksums, "<u4")[..., None].view(np.uint8)
    return np.asarray(np.bitwise_xor.reduce([table[n].take(digits[..., n]) for n in range(4)]))


@lru_cache
def blank_checksum(brick_voxels: int) -> int:
    """The checksum of a brick of zeros."""
    return int(crc32c(bytes(brick_voxels)))
