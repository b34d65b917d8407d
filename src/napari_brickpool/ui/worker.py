"""Run jobs off the main thread, newest first."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from qtpy.QtCore import QObject, QTimer

from napari_brickpool.core.cancellation import EXITING, run_cancellable
from napari_brickpool.core.errors import BrickpoolError

Answer = TypeVar("Answer")

_POLL_MS = 2
_FIRST_WAIT_SECONDS = 0.008
"""Half a frame. A poll would add as much to a quick job as the job itself takes."""
_THREADS = ThreadPoolExecutor(256, "brickpool-worker")
"""Made as needed, and kept: a new thread would add a tenth to a live slab's step on CUDA."""


@dataclass
class _Run(Generic[Answer]):
    job: Callable[[], Answer] | None
    answer: Answer | None = None
    failure: str | None = None
    unwanted: threading.Event = field(default_factory=threading.Event)

    def execute(self) -> None:
        # Only text leaves here on failure: an exception's frames would pin device memory.
        job, self.job = self.job, None
        try:
            self.answer = (
                run_cancellable(EXITING, run_cancellable, self.unwanted, job) if job else None
            )
        except BrickpoolError as error:
            self.failure = str(error)
        except Exception as error:
            if not EXITING.is_set():
                logging.getLogger(__name__).exception("A background job failed")
            self.failure = f"Unexpected {type(error).__name__}: {error}"


class Worker(Generic[Answer]):
    """Runs one job at a time and keeps only the newest of those waiting.

    Answers arrive in order, on the main thread. The job's thread never touches Qt: a timer,
    which dies with any `owner`, collects the answer.
    """

    def __init__(
        self,
        owner: QObject | None,
        on_answer: Callable[[Answer], None],
        on_failure: Callable[[str], None],
        on_late: Callable[[Answer | None], None] = lambda answer: None,
    ) -> None:
        self._on_answer, self._on_failure, self._on_late = on_answer, on_failure, on_late
        self._waiting: Callable[[], Answer] | None = None
        self._running: tuple[_Run[Answer], Future[None]] | None = None
        self._timer = QTimer(owner)
        self._timer.timeout.connect(self._collect)
        if owner is not None:
            # Qt holds a method weakly. A lambda would be called even after the garbage collector
            # had cleared it, which crashes the process.
            owner.destroyed.connect(self.drop)

    @property
    def busy(self) -> bool:
        return self._running is not None or self._waiting is not None

    @property
    def has_next(self) -> bool:
        return self._waiting is not None

    @property
    def is_wanted(self) -> bool:
        """Whether an answer is still to come."""
        return self.has_next or bool(self._running and not self._running[0].unwanted.is_set())

    def submit(self, job: Callable[[], Answer], *, keep_running: bool = False) -> None:
        """Queue `job`. The answer of the one under way is dropped, unless `keep_running`."""
        if not keep_running:
            self.drop()
        self._waiting = job
        self._start_next()

    def drop(self) -> None:
        """The job under way ends at its next wait for a source."""
        self._waiting = None
        if self._running is not None:
            self._running[0].unwanted.set()

    def _start_next(self) -> None:
        if self._running is None and self._waiting is not None:
            run, self._waiting = _Run(self._waiting), None
            self._running = run, _THREADS.submit(run.execute)
            self._timer.start(0)

    def _collect(self) -> None:
        if self._running is None:
            return
        if not self._timer.interval():
            self._timer.setInterval(_POLL_MS)
            wait([self._running[1]], _FIRST_WAIT_SECONDS)
        if not self._running[1].done():
            return
        (run, _), self._running = self._running, None
        self._timer.stop()
        try:
            if run.unwanted.is_set():
                self._on_late(run.answer)
            elif run.answer is not None:
                self._on_answer(run.answer)
            else:
                self._on_failure(run.failure or "")
        finally:
            self._start_next()
