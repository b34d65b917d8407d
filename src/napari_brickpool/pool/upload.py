"""Fill slots from a brick source, with parallel reads and bounded host memory."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from queue import SimpleQueue

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.progress import Pace, Progress
from napari_brickpool.sizes import MIB
from napari_brickpool.sources.brick_source import BrickSource

CHUNK_BYTES = 16 * MIB
_LEAST_READERS, _MOST_READERS = 4, 16

Fill = Callable[[NDArray[np.uint8]], None]


class _Staging:
    """One buffer of the ring. While it crosses the link, the other readers fill theirs."""

    def __init__(self, device: torch.device, nbytes: int) -> None:
        self._nbytes = nbytes
        self._buffer: Tensor | None = None
        self._stream = torch.Stream(device) if device.type == "cuda" else None

    def transfer(self, fill: Fill, target: Tensor) -> None:
        if target.is_cpu:
            fill(target.numpy())
            return
        if self._buffer is None:
            # torch keeps freed pinned blocks, so later loads reuse these.
            self._buffer = torch.empty(self._nbytes, dtype=torch.uint8, pin_memory=target.is_cuda)
        staged = self._buffer[: target.numel()].view(target.shape)
        fill(staged.numpy())
        if self._stream is None:
            target.copy_(staged)
            return
        with self._stream:
            target.copy_(staged, non_blocking=True)
        self._stream.synchronize()


def upload(source: BrickSource, rows: NDArray[np.int32], slots: Tensor, progress: Progress) -> None:
    """Copy `rows` into `(channels, len(rows), brick voxels)` slots. `progress` may raise."""
    brick_bytes = source.channels * source.brick_voxels
    pace = Pace(len(rows) * brick_bytes)
    progress(0, len(rows), pace.describe(0))
    if not len(rows):
        return
    chunk = min(max(CHUNK_BYTES // source.brick_voxels, 1), len(rows))
    firsts = range(0, len(rows), chunk)
    readers = min(max(os.cpu_count() or 1, _LEAST_READERS), _MOST_READERS, len(firsts))
    if slots.is_cuda:
        torch.cuda.synchronize(slots.device)  # the slots' last owner may still have work queued
    elif not slots.is_cpu:
        readers = 1  # MPS commands are not safe to issue from several threads
    ring: SimpleQueue[_Staging] = SimpleQueue()
    for _ in range(readers):
        ring.put(_Staging(slots.device, chunk * source.brick_voxels))

    executor = ThreadPoolExecutor(readers, thread_name_prefix="brickpool-reader")
    try:
        done, futures = 0, []
        for first in firsts:
            part = slice(first, first + chunk)
            futures.append(executor.submit(_copy_chunk, source, rows[part], slots[:, part], ring))
        for future in as_completed(futures):
            done += future.result()
            progress(done, len(rows), pace.describe(done * brick_bytes))
    finally:
        executor.shutdown(cancel_futures=True)


def _copy_chunk(
    source: BrickSource, rows: NDArray[np.int32], slots: Tensor, ring: SimpleQueue[_Staging]
) -> int:
    # Not a closure over the slots: a traceback would keep those alive even with its locals dropped.
    staging = ring.get()
    try:
        for channel in range(source.channels):
            staging.transfer(partial(source.read_rows, channel, rows), slots[channel])
    finally:
        ring.put(staging)
    return len(rows)
