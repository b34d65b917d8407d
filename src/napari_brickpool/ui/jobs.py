"""`Job`: the one way in which the viewer runs slow work off the main thread."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from psygnal import Signal
from qtpy.QtCore import QObject, QTimer

from napari_brickpool.core.cancellation import EXITING, check_stop, run_cancellable
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import DRAFTS, Progress

Answer = TypeVar("Answer")
Work = Callable[[Progress], Answer]

NOTICED_SECONDS = 0.3
"""Work that takes longer shows its progress, and gives way to the next step of a drag."""

_POLL_MS = 2
_FIRST_WAIT_SECONDS = 0.016
"""One frame. A poll would add as much to quick work as the work itself takes."""
_THREADS = ThreadPoolExecutor(256, "brickpool-worker")
"""They are made as needed and kept, because a new thread would slow a live slab's step."""


def _ignore(value: object) -> None:
    pass


@dataclass(eq=False)
class _Run:
    work: Work[Any] | None
    on_answer: Callable[[Any], object]
    on_unwanted: Callable[[Any], object]
    takes_drafts: bool
    stop: threading.Event = field(default_factory=threading.Event)
    is_wanted: bool = True
    started: float = 0
    progress: tuple[int, int, str] | None = None
    answers: list[Any] = field(default_factory=list)
    drafts: list[Any] = field(default_factory=list)
    has_shown_draft: bool = False
    failure: str = ""

    def execute(self) -> None:
        # A failure leaves here as text, because an exception's frames would pin device memory.
        work, self.work = self.work, None
        assert work is not None
        listening = DRAFTS.set(self.drafts.append if self.takes_drafts else None)
        try:
            answer = run_cancellable(EXITING, run_cancellable, self.stop, work, self._report)
            self.answers.append(answer)
        except BrickpoolError as error:
            self.failure = str(error)
        except Exception as error:
            if not EXITING.is_set():
                logging.getLogger(__name__).exception("A background job failed")
            self.failure = f"Unexpected {type(error).__name__}: {error}"
        finally:
            DRAFTS.reset(listening)

    def _report(self, done: int, total: int, detail: str) -> None:
        self.progress = done, total, detail
        check_stop()


class Job:
    """It runs one piece of work at a time, and keeps only the newest of those that wait.

    Answers arrive in order on the main thread, where a timer collects them, so the work never
    touches Qt. `on_problem` gets the text of a failure, and an empty text before each answer.
    The job ends with its `owner`.
    """

    changed = Signal()
    cancelled = Signal()

    def __init__(self, on_problem: Callable[[str], object], owner: QObject | None = None) -> None:
        self._on_problem = on_problem
        self.activity = self.noun = ""
        self.status = ""
        """What a `JobBar` says while the job rests."""
        self.seconds = 0.0
        """How long the last piece of work took, until its answer reached the main thread."""
        self._waiting: _Run | None = None
        self._running: tuple[_Run, Future[None]] | None = None
        self._timer = QTimer(timeout=self._collect)
        if owner is not None:
            # Qt holds a method weakly. It would call a lambda even after the garbage collector
            # had cleared it, which crashes the process.
            owner.destroyed.connect(self._abandon)

    @property
    def busy(self) -> bool:
        return self._running is not None

    @property
    def is_wanted(self) -> bool:
        """Whether an answer is still to come."""
        return self._waiting is not None or bool(self._running and self._running[0].is_wanted)

    @property
    def is_slow(self) -> bool:
        return bool(self._running and time.monotonic() - self._running[0].started > NOTICED_SECONDS)

    @property
    def progress(self) -> tuple[int, int, str] | None:
        return self._running[0].progress if self._running and self._running[0].is_wanted else None

    def start(
        self,
        work: Work[Answer],
        on_answer: Callable[[Answer], object] = _ignore,
        activity: str = "",
        noun: str = "",
        *,
        is_drag: bool = False,
        takes_drafts: bool = False,
        on_unwanted: Callable[[Answer], object] = _ignore,
    ) -> None:
        """Queue `work` in place of any other. `noun` follows the counts of its progress.

        In a drag, the work under way still shows its answer, or nothing would move until the hand
        stops. `on_unwanted` frees an answer that was dropped. With `takes_drafts`, `on_answer`
        also gets any coarse answer that a server sends ahead of the exact one.
        """
        if not is_drag:
            self._abandon()
        elif self._running and (self.is_slow or self._running[0].has_shown_draft):
            self._running[0].stop.set()
        self._waiting = _Run(work, on_answer, on_unwanted, takes_drafts)
        self.activity, self.noun = activity, noun
        self._start_next()
        self.changed.emit()

    def cancel(self) -> None:
        """Stop the work at its next wait. If it finishes all the same, its answer still counts."""
        if self._running is not None:
            self._running[0].stop.set()
            if self._waiting is not None:
                self.drop("Cancelled.")
                self.cancelled.emit()

    def drop(self, status: str = "") -> None:
        """Stop the work at its next wait, and ignore its answer."""
        self._abandon()
        self.say(status)

    def say(self, status: str) -> None:
        self.status = status
        self.changed.emit()

    def _abandon(self) -> None:
        self._waiting = None
        if self._running is not None:
            self._running[0].is_wanted = False
            self._running[0].stop.set()

    def _start_next(self) -> None:
        if self._running is None and self._waiting is not None:
            run, self._waiting = self._waiting, None
            run.started = time.monotonic()
            self._running = run, _THREADS.submit(run.execute)
            self._timer.start(0)

    def _collect(self) -> None:
        if self._running is None:
            return
        if not self._timer.interval():
            self._timer.setInterval(_POLL_MS)
            wait([self._running[1]], _FIRST_WAIT_SECONDS)
        if not self._running[1].done():
            return self._show_draft(self._running[0])
        (run, _), self._running = self._running, None
        self._timer.stop()
        self.seconds = time.monotonic() - run.started
        try:
            self._deliver(run)
        finally:
            self._start_next()
            self.changed.emit()

    def _show_draft(self, run: _Run) -> None:
        if run.drafts and run.is_wanted:
            run.has_shown_draft = True
            if self._waiting is not None:
                run.stop.set()
            self._on_problem("")
            run.on_answer(run.drafts.pop())

    def _deliver(self, run: _Run) -> None:
        if not run.is_wanted:
            for answer in run.answers:
                run.on_unwanted(answer)
        elif run.answers:
            self.status = ""
            self._on_problem("")
            run.on_answer(run.answers[0])
        elif not run.stop.is_set():
            self.status = ""
            self._on_problem(run.failure)
        elif self._waiting is None:
            self.status = "Cancelled."
            self.cancelled.emit()


class Delay:
    """It calls back once, a moment after it was started. It ends with its `owner`."""

    def __init__(
        self, callback: Callable[[], object], ms: int, owner: QObject | None = None
    ) -> None:
        self._timer = QTimer(singleShot=True, interval=ms, timeout=callback)
        if owner is not None:
            owner.destroyed.connect(self._timer.stop)

    @property
    def busy(self) -> bool:
        return bool(self._timer.isActive())

    def start(self) -> None:
        """A wait under way goes on, so that a stream of starts still gets through."""
        if not self.busy:
            self._timer.start()

    def restart(self) -> None:
        self._timer.start()

    def stop(self) -> None:
        self._timer.stop()
