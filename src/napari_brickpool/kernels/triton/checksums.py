"""The CRC-32C of bricks that are already on the card.

A CRC is linear: each 4-byte word adds a share that depends only on the word and on how many bytes
follow it. So each lane of a program sums every LANES-th word of a brick, and the lanes are joined
at the end.
"""

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from napari_brickpool.io.sidecar.checksums import shift_table, shifted
from napari_brickpool.kernels.triton.deferral import Kernel

LANES = 128


def lane_tables() -> NDArray[np.int32]:
    """Make each lane's shift table, for the bytes from its word to the end of a row of lanes."""
    tables = [shift_table(4)]
    while len(tables) < LANES:
        tables.append(shifted(tables[-1], tables[0]))
    return np.stack(tables[::-1]).view(np.int32)


@triton.jit
def _shifted(table: tl.tensor, sums: tl.tensor) -> tl.tensor:
    low = tl.load(table + (sums & 255)) ^ tl.load(table + 256 + (sums >> 8 & 255))
    return (
        low ^ tl.load(table + 512 + (sums >> 16 & 255)) ^ tl.load(table + 768 + (sums >> 24 & 255))
    )


@Kernel
def sum_bricks(
    slots: tl.tensor,
    slot_count: tl.int64,
    chosen: tl.tensor,
    tables: tl.tensor,
    out: tl.tensor,
    VOXELS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Sum one channel of one brick. The result still lacks the checksum of a brick of zeros."""
    index, channel = tl.program_id(0), tl.program_id(1)
    brick = slots + (channel * slot_count + tl.load(chosen + index)) * VOXELS
    lane, byte = tl.arange(0, LANES), tl.arange(0, 4)[None, :]
    # Zeros in front add nothing, so they fill the brick up to whole rows of lanes.
    ROWS: tl.constexpr = (VOXELS + 4 * LANES - 1) // (4 * LANES)
    first = 4 * lane[:, None] + byte + (VOXELS - ROWS * 4 * LANES)
    sums = tl.zeros((LANES,), tl.int32)
    for row in range(ROWS):
        at = first + row * (4 * LANES)
        stored = tl.load(brick + at, mask=at >= 0, other=0).to(tl.int32)
        sums = _shifted(tables, sums) ^ tl.sum(stored << 8 * byte, axis=1)
    total = tl.xor_sum(_shifted(tables + 1024 * lane, sums), axis=0)
    tl.store(out + channel.to(tl.int64) * tl.num_programs(0) + index, total)
