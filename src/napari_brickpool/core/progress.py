"""Progress reports, counted in bricks."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from napari_brickpool.core.cancellation import check_stop, run_cancellable
from napari_brickpool.core.errors import Cancelled
from napari_brickpool.core.sizes import GIB, MIB

Result = TypeVar("Result")

Progress = Callable[[int, int, str], object]
"""Called with bricks done, bricks in all, and a line of detail."""


def silent(done: int, total: int, detail: str) -> None:
    """Report nothing."""


def cancellable(progress: Progress | None, cancel: threading.Event | None, work: str) -> Progress:
    """Make a callback that reports to `progress`, and then ends the work if `cancel` is set."""

    def report(done: int, total: int, detail: str) -> None:
        (progress or silent)(done, total, detail)
        if cancel is not None and cancel.is_set():
            check_stop(work)  # inside `run_cancellable`, this passes every handler of bad input
            raise Cancelled(f"{work} was cancelled.")

    return report


_LISTENER: ContextVar[Progress] = ContextVar("listener", default=silent)


@contextmanager
def listening(progress: Progress) -> Iterator[None]:
    """Report the waits that lie too deep in a call for any `progress` argument to reach them."""
    token = _LISTENER.set(progress)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def announce(text: str) -> None:
    """Tell the listener what the work is waiting for."""
    _LISTENER.get()(0, 0, text)


DRAFTS: ContextVar[Callable[[Any], object] | None] = ContextVar("drafts", default=None)
"""A caller may set a function here, which gets a coarse answer while the exact one travels."""


def interruptible(
    cancel: threading.Event | None, work: Callable[..., Result], *arguments: Any
) -> Result:
    """Call `work` so that `cancel` ends it even while it waits for a server."""
    return work(*arguments) if cancel is None else run_cancellable(cancel, work, *arguments)


@dataclass(frozen=True)
class Pace:
    """It works out the rate and the time left of a transfer that starts now."""

    total_bytes: int
    started: float = field(default_factory=time.perf_counter)

    def describe(self, done_bytes: int) -> str:
        elapsed = time.perf_counter() - self.started
        if done_bytes <= 0 or elapsed <= 0:
            return "starting"
        rate = done_bytes / elapsed
        speed = f"{rate / GIB:.2f} GiB/s" if rate >= 100 * MIB else f"{rate / MIB:.1f} MiB/s"
        return f"{speed}, {(self.total_bytes - done_bytes) / rate:.0f} s left"
