"""Compile kernels in the background, so that no caller has to wait for a compiler.

A compiler holds Python's global lock most of the time, which would stall the window. So another
process compiles into the compiler's own disk cache, and this one only loads the result.
"""

import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from subprocess import DEVNULL, PIPE, Popen

from napari_brickpool.core.cancellation import EXITING, abandonable, check_stop, run_cancellable

DEFERS = ContextVar("defers", default=False)
"""While it is set, a back end raises `NotCompiled` where it would otherwise compile."""
AWAITED: ContextVar[Future[None] | None] = ContextVar("awaited", default=None)
"""The compilation for which the torch back end is standing in."""
_IS_AHEAD = ContextVar("is_ahead", default=False)


class NotCompiled(Exception):
    """A kernel was not run, because it is still being compiled or could not be."""

    def __init__(self, future: Future[None]) -> None:
        self.future = future


class NowCompiled(Exception):
    """It ends a stand-in's work, since the tuned kernel can now do all of it sooner."""


def checkpoint() -> None:
    """The torch back end calls this between batches."""
    if (future := AWAITED.get()) is not None:
        check_stop()
        if future.done() and future.exception() is None:
            raise NowCompiled


@contextmanager
def ahead_of_need() -> Iterator[None]:
    """What is asked for meanwhile is compiled in that order, after all that someone waits for."""
    token = _IS_AHEAD.set(True)
    try:
        yield
    finally:
        _IS_AHEAD.reset(token)


@dataclass(eq=False)
class _Task:
    remote: Callable[[], object]
    load: Callable[[], object]
    future: Future[None] = field(default_factory=Future)


class Compiler:
    def __init__(self, processes: int) -> None:
        self._start_afresh(processes)
        if hasattr(os, "register_at_fork"):  # a fork inherits the queue, but none of its threads
            os.register_at_fork(after_in_child=partial(self._start_afresh, processes))

    def _start_afresh(self, processes: int) -> None:
        self._idle, self._lock = processes, threading.Lock()
        self._tasks: dict[Hashable, _Task] = {}
        self._queue: deque[_Task] = deque()

    def ask(
        self, key: Hashable, remote: Callable[[], object], load: Callable[[], object]
    ) -> Future[None]:
        """Have another process call `remote`, and then a thread call `load`, once for each key.

        `load` must compile by itself if it finds nothing in the cache.
        """
        with self._lock:
            if (task := self._tasks.get(key)) is None:
                self._queue.append(task := self._tasks.setdefault(key, _Task(remote, load)))
            if not _IS_AHEAD.get() and task in self._queue:
                self._queue.remove(task)
                self._queue.appendleft(task)
            if self._queue and self._idle and not EXITING.is_set():
                self._idle -= 1
                threading.Thread(target=self._work, name="brickpool-compiler").start()
        return task.future

    def _work(self) -> None:
        child = None
        with suppress(OSError):
            command = sys.executable, "-P", "-m", f"{__package__}.compiler_process"
            child = Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        while task := self._next():
            try:
                with suppress(OSError):  # then `load` compiles, which is only less smooth
                    run_cancellable(EXITING, abandonable, partial(_call_in, child, task.remote))
                task.load()
                task.future.set_result(None)
            except Exception as error:  # a missing C compiler or driver each raise their own
                task.future.set_exception(error.with_traceback(None))
        if child is not None and child.stdin is not None:
            child.stdin.close()  # it finishes the kernel that it is on, for the next run
            if not EXITING.is_set():  # a fork may hold its pipe open, so no one waits for this
                threading.Thread(target=child.wait, daemon=True).start()

    def _next(self) -> _Task | None:
        with self._lock:
            if self._queue and not EXITING.is_set():
                return self._queue.popleft()
            self._idle += 1
            return None


def _call_in(child: Popen[bytes] | None, work: Callable[[], object]) -> None:
    if child is not None and child.stdin is not None and child.stdout is not None:
        child.stdin.write(pickle.dumps(work))
        child.stdout.read(1)
