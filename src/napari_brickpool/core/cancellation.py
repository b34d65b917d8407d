"""Stop work at its next wait, however deep in a call that wait lies."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from napari_brickpool.core.errors import Cancelled

Item = TypeVar("Item")
Result = TypeVar("Result")

POLL_SECONDS = 0.1
_WAITING_THREADS = 8

EXITING = threading.Event()
"""It is set as the program ends, so that background work does not hold that up."""
# `atexit` would come only after all threads have been waited for.
threading._register_atexit(EXITING.set)  # type: ignore[attr-defined]  # noqa: SLF001

_STOPS: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


class _Stopped(BaseException):
    """Carries a cancellation up to `run_cancellable`.

    Like `KeyboardInterrupt` it is no `Exception`, so no handler on the way can mistake it for a
    missing or unreadable file and carry on.
    """


def run_cancellable(stop: threading.Event, work: Callable[..., Result], *arguments: Any) -> Result:
    """Call `work`. Once `stop` is set, the next wait in it ends it, and this raises `Cancelled`."""
    outer = _STOPS.get()
    token = _STOPS.set((*outer, stop))
    try:
        return work(*arguments)
    except _Stopped as stopped:
        if any(each.is_set() for each in outer):
            raise
        raise Cancelled(str(stopped)) from None
    finally:
        _STOPS.reset(token)


def check_stop(work: str = "The work") -> None:
    if any(stop.is_set() for stop in _STOPS.get()):
        raise _Stopped(f"{work} was cancelled.")


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_stop()
        time.sleep(min(left, POLL_SECONDS))


@contextmanager
def holding(lock: "threading.Lock | threading.Semaphore") -> Iterator[None]:
    """Hold a lock as `with lock` does, but let the wait for it be cancelled."""
    while not lock.acquire(timeout=POLL_SECONDS):
        check_stop()
    try:
        yield
    finally:
        lock.release()


def results_of(futures: Sequence[Future[Result]], on_wait: Callable[[], object]) -> list[Result]:
    """Wait for all futures, and raise the first failure at once. `on_wait` may raise too."""
    while True:
        done, waiting = wait(futures, POLL_SECONDS, FIRST_EXCEPTION)
        if not waiting:
            return [future.result() for future in futures]
        for future in done:
            future.result()
        on_wait()


def abandonable(work: Callable[[], Result]) -> Result:
    """Run a call that can hang on a thread of its own, which nothing has to wait for."""
    future: Future[Result] = Future()
    stop = threading.Event()

    def run() -> None:
        try:
            future.set_result(run_cancellable(stop, work))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(None, copy_context().run, "brickpool-request", (run,), daemon=True).start()
    try:
        return results_of([future], check_stop)[0]
    finally:
        stop.set()


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Run network requests in parallel. A failure abandons the rest, so they must write nothing."""
    if len(items) == 1:
        return [work(items[0])]
    stop, executor = threading.Event(), ThreadPoolExecutor(_WAITING_THREADS, "brickpool-network")
    try:
        futures = [
            executor.submit(copy_context().run, run_cancellable, stop, work, item) for item in items
        ]
        return results_of(futures, check_stop)
    finally:
        stop.set()
        executor.shutdown(wait=False, cancel_futures=True)
