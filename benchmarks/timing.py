"""Wall-clock times, with the device's queue drained."""

import statistics
import time
from collections.abc import Callable

import torch

_REPEATS = 21


def once_ms(work: Callable[[], object]) -> float:
    """The result is kept until the clock has stopped."""
    _drain()
    started = time.perf_counter()
    _result = work()
    _drain()
    return (time.perf_counter() - started) * 1000


def median_ms(
    work: Callable[[], object],
    after: Callable[[], object] = lambda: None,
    patience_ms: float = 2000,
) -> float:
    """Of 21 runs, or of as many as begin in time. The caller has run `work` once before."""
    times: list[float] = []
    while len(times) < _REPEATS and sum(times) < patience_ms:
        times.append(once_ms(work))
        after()
    return statistics.median(times)


def _drain() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.backends.mps.is_available():
        torch.mps.synchronize()
