"""Run work on several threads, with the results in order and bounded memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from napari_brickpool.core.cancellation import check_stop, results_of, run_cancellable
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.remote.disk_cache import bypassed

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_AT_ONCE = 256 * MIB
_MOST_THREADS = 16
_HEAP_BYTES = 30 * MIB
"""Once glibc has freed a block this large, it reuses smaller ones instead of mapping each anew."""


def in_order(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    bytes_each: int,
    *,
    is_remote: bool = False,
) -> Generator[Result, None, None]:
    """Yield `work(item)` for each item, in order. Close the generator to stop its threads."""
    threads = min((os.cpu_count() or 1) + 2, _MOST_THREADS)  # threads often wait for files
    threads, stop = _MOST_THREADS if is_remote else threads, threading.Event()
    at_once = min(max(_BYTES_AT_ONCE // bytes_each, 1), 2 * threads)
    np.empty(_HEAP_BYTES, np.uint8)
    executor = ThreadPoolExecutor(threads, "brickpool-converter")
    under_way: deque[Future[Result]] = deque()
    try:
        for item in items:
            under_way.append(executor.submit(run_cancellable, stop, bypassed, work, item))
            if len(under_way) == at_once:
                yield from results_of([under_way.popleft()], check_stop)
        while under_way:
            yield from results_of([under_way.popleft()], check_stop)
    finally:
        stop.set()
        executor.shutdown(cancel_futures=True)
