"""Fill slots from a brick source, with parallel reads and bounded host memory."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.formats.blank_bricks import are_blank
from napari_brickpool.progress import Pace, Progress
from napari_brickpool.sizes import MIB
from napari_brickpool.sources.brick_source import BrickSource

CHUNK_BYTES = 64 * MIB
"""One buffer of the ring. Each copy hands the GIL around, so they are few and large."""
_RING, _READS_PER_CHUNK = 6, 8
_LEAST_READERS, _MOST_READERS = 4, 14


class _Chunk(NamedTuple):
    target: Tensor
    buffer: Tensor
    """On the CPU, the target itself."""
    reads: list[Future[None]]
    blank: NDArray[np.bool_]


def upload(
    source: BrickSource, rows: NDArray[np.int32], slots: Tensor, progress: Progress
) -> NDArray[np.bool_]:
    """Copy `rows` into `(channels, len(rows), brick voxels)` slots, and say which held only zeros.

    `progress` may raise.
    """
    pace, blank = Pace(slots.numel()), np.zeros(slots.shape[:2], bool)
    progress(0, len(rows), pace.describe(0))
    if not len(rows):
        return blank
    size = min(max(CHUNK_BYTES // source.brick_voxels, 1), len(rows))
    per_read = -(-size // _READS_PER_CHUNK)
    unread = deque((first, c) for c in range(len(slots)) for first in range(0, len(rows), size))
    ring: deque[_Chunk] = deque()
    spare, copied = None, 0

    # Two cores are left for the copies and the window.
    executor = ThreadPoolExecutor(
        min(max((os.cpu_count() or 1) - 2, _LEAST_READERS), _MOST_READERS), "brickpool-reader"
    )
    with source.opened() as read_rows:
        try:
            while unread or ring:
                while unread and len(ring) < _RING:
                    first, channel = unread.popleft()
                    wanted = rows[first : first + size]
                    target = slots[channel, first : first + size]
                    buffer = target if target.is_cpu else _staging(spare, size, slots)
                    out, spare = buffer.numpy()[: len(wanted)], None
                    reads = []
                    for at in range(0, len(wanted), per_read):
                        part = slice(at, at + per_read)
                        reads.append(executor.submit(read_rows, channel, wanted[part], out[part]))
                    ring.append(_Chunk(target, buffer, reads, blank[channel, first : first + size]))

                copied += _finish(ring[0])
                spare = ring.popleft().buffer
                progress(copied // len(slots), len(rows), pace.describe(copied * slots.shape[2]))
        finally:
            executor.shutdown(cancel_futures=True)
    return blank


def _staging(spare: Tensor | None, bricks: int, slots: Tensor) -> Tensor:
    if spare is not None:
        return spare
    # torch keeps freed pinned blocks, so later loads reuse these.
    return torch.empty((bricks, slots.shape[2]), dtype=torch.uint8, pin_memory=slots.is_cuda)


def _finish(chunk: _Chunk) -> int:
    """While this one crosses the link, the readers fill the others."""
    for read in chunk.reads:
        read.result()
    chunk.blank[:] = are_blank(chunk.buffer.numpy()[: len(chunk.target)])
    if not chunk.target.is_cpu:
        chunk.target.copy_(chunk.buffer[: len(chunk.target)])
    return len(chunk.target)
