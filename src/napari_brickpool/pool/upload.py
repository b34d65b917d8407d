"""Fill slots from a brick source, with parallel reads and bounded host memory."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.cancellation import results_of, run_cancellable
from napari_brickpool.core.sizes import KIB, MIB
from napari_brickpool.io.sidecar.checksums import fail_checksums, join_checksums
from napari_brickpool.io.sidecar.damage import are_blank
from napari_brickpool.kernels.compiling import NotCompiled
from napari_brickpool.kernels.constants import ABSENT
from napari_brickpool.kernels.dispatch import choose_backend
from napari_brickpool.kernels.interface import Backend
from napari_brickpool.pool.devices import finish_work
from napari_brickpool.sources.brick_source import BrickSource

CHUNK_BYTES = 64 * MIB
"""The size of one staging buffer. Each copy hands the GIL over, so they are few and large."""
_RING, _READS_PER_CHUNK = 6, 8
_LEAST_READERS, _MOST_READERS = 4, 14
LEAST_READ_BYTES = 512 * KIB

Slots = NDArray[np.int32]


class Checks(NamedTuple):
    """The results of checking an upload, as `(channels, bricks)` flags."""

    is_blank: NDArray[np.bool_]
    fails_checksum: NDArray[np.bool_]


class _Chunk(NamedTuple):
    channel: int
    part: slice
    buffer: Tensor | None
    """The staging buffer. None on the CPU, where the readers write straight to the slots."""
    reads: list[Future[None]]


def upload(
    source: BrickSource,
    rows: NDArray[np.int32],
    slots: Tensor,
    targets: Slots,
    backend: str,
    advance: Callable[[int], object],
) -> Checks:
    """Copy the source's `rows` into the slots numbered `targets`, and check them.

    A GPU computes the checksums if `backend` can, and otherwise the reader threads do. `advance` is
    called with the number of bricks done, also while none arrives, and may raise.
    """
    slots, fill = slots.view(torch.uint8), source.voxel_format.fill_bits
    blank, fails = np.zeros((2, len(slots), len(rows)), bool)
    size = min(max(CHUNK_BYTES // source.row_bytes, 1), len(rows))
    per_read = min(max(-(-size // _READS_PER_CHUNK), LEAST_READ_BYTES // source.row_bytes), size)
    size = -(-size // per_read) * per_read
    noted = None if source.checksums is None else source.checksums[:, rows]
    sum_slots, joined = None, []
    if noted is not None and slots.is_cuda:
        sum_slots = checksum_kernel(choose_backend(backend, slots.device).kernels, slots)
    if noted is not None and sum_slots is None:
        # Join the checksums here, because on the readers each NumPy call would hand the GIL over.
        joined = [join_checksums(each, per_read, source.row_bytes) for each in noted]
    unread = deque((first, c) for c in range(len(slots)) for first in range(0, len(rows), size))
    ring: deque[_Chunk] = deque()
    spare, copied, stop = None, 0, threading.Event()

    def read_and_check(channel: int, first: int, out: NDArray[np.uint8]) -> None:
        """Check the bricks at once, while they are still in the processor's cache."""
        run = slice(first, first + per_read)
        read_rows(channel, rows[run], out)
        if noted is not None and joined:
            expected = joined[channel][first // per_read]
            fails[channel, run] = fail_checksums(out, noted[channel, run], expected)

    # None of these closes over `slots`, which a traceback would then keep alive.
    def start(first: int, channel: int, buffer: Tensor | None, slots: Tensor) -> _Chunk:
        part, reads = slice(first, min(first + size, len(rows))), []
        memory = (slots[channel] if buffer is None else buffer).numpy()
        places = targets[part] if buffer is None else range(part.stop - first)
        for at in range(0, len(places), per_read):
            read = partial(read_and_check, channel, first + at)
            work = partial(_read, read, memory, places[at : at + per_read])
            reads.append(executor.submit(run_cancellable, stop, work))
        return _Chunk(channel, part, buffer, reads)

    def report() -> None:
        advance(copied // source.channels)

    # Two cores are left for the copies and the window.
    executor = ThreadPoolExecutor(
        min(max((os.cpu_count() or 1) - 2, _LEAST_READERS), _MOST_READERS), "brickpool-reader"
    )
    with source.opened() as read_rows:
        try:
            while unread or ring:
                while unread and len(ring) < _RING:
                    buffer = None if slots.is_cpu else _staging(spare, size, slots)
                    ring.append(start(*unread.popleft(), buffer, slots))
                    spare = None
                channel, part, spare, reads = ring.popleft()
                results_of(reads, report)
                blank[channel, part] = _finish(spare, slots[channel], targets[part], fill)
                copied += part.stop - part.start
                report()
        finally:
            stop.set()
            executor.shutdown(cancel_futures=True)
    return Checks(blank, fails if sum_slots is None else sum_slots(slots, targets) != noted)


def checksum_kernel(
    kernels: Backend, slots: Tensor
) -> Callable[[Tensor, Slots], NDArray[np.uint32]] | None:
    """Give the back end's kernel for checksums, if it has one and that is compiled."""
    try:
        if kernels.checksums is not None:
            kernels.checksums(slots, np.array([ABSENT], np.int32))
    except NotCompiled:
        return None
    return kernels.checksums


def _staging(spare: Tensor | None, bricks: int, slots: Tensor) -> Tensor:
    if spare is not None:
        return spare
    # torch keeps freed pinned blocks, so later loads reuse these.
    return torch.empty((bricks, slots.shape[2]), dtype=torch.uint8, pin_memory=slots.is_cuda)


def _read(
    read: Callable[[NDArray[np.uint8]], None], memory: NDArray[np.uint8], places: Slots | range
) -> None:
    if isinstance(places, range) or len(_runs(places)) == 1:
        read(memory[places[0] : places[-1] + 1])
    else:
        read(bricks := np.empty((len(places), memory.shape[1]), np.uint8))
        memory[places] = bricks


def _finish(
    buffer: Tensor | None, slots: Tensor, targets: Slots, fill: np.generic
) -> NDArray[np.bool_]:
    """Copy a staged chunk to the device, and mark its blank bricks. The readers go on meanwhile."""
    if buffer is None:
        return are_blank(slots.numpy(), targets, fill)
    for first, end in _runs(targets):
        run = slots[targets[first] : targets[end - 1] + 1]
        run.copy_(buffer[first:end], non_blocking=slots.is_cuda)
    blank = are_blank(buffer.numpy()[: len(targets)], None, fill)
    finish_work(slots.device)
    return blank


def _runs(targets: Slots) -> list[tuple[int, int]]:
    return list(pairwise([0, *(np.flatnonzero(np.diff(targets) != 1) + 1).tolist(), len(targets)]))
