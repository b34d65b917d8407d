"""A long job with a start button, a Cancel button and a progress bar."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from magicgui.widgets import Container, PushButton

from napari_brickpool.core.cancellation import run_cancellable
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.ui.widgets.controls import row, tighten
from napari_brickpool.ui.widgets.progress_display import ProgressDisplay
from napari_brickpool.ui.worker import Worker

Answer = TypeVar("Answer")


class Task(Generic[Answer]):
    """It stays busy after Cancel until the job has tidied up, and reports what really happened."""

    def __init__(
        self, verb: str, on_answer: Callable[[Answer], None], on_failure: Callable[[str], None]
    ) -> None:
        self._cancel = cancel = threading.Event()
        self._on_answer, self._on_failure = on_answer, on_failure
        self.start_button = PushButton(text=verb)
        self.cancel_button = PushButton(text="Cancel", enabled=False)
        self.progress = ProgressDisplay()
        self.buttons = row(self.start_button, self.cancel_button)
        rows = [self.buttons, self.progress.widget]
        self.widget: Container[Any] = tighten(Container(widgets=rows, labels=False))
        self._worker = Worker(self.widget.native, self._finish, self._fail)
        self.cancel_button.clicked.connect(self.cancel)
        self.widget.native.destroyed.connect(cancel.set)  # no lambda: see `Worker`

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def start(self, activity: str, job: Callable[[Progress], Answer], noun: str = "") -> None:
        if not self.busy:
            self._cancel.clear()
            self.start_button.enabled, self.cancel_button.enabled = False, True
            self.progress.start(activity, noun)
            report = cancellable(self.progress.report, self._cancel, activity)
            self._worker.submit(partial(run_cancellable, self._cancel, job, report))

    def cancel(self) -> None:
        self._cancel.set()

    def _finish(self, answer: Answer) -> None:
        self._end("")
        self._on_answer(answer)

    def _fail(self, problem: str) -> None:
        self._end("Cancelled." if self._cancel.is_set() else "")
        self._on_failure("" if self._cancel.is_set() else problem)

    def _end(self, status: str) -> None:
        self.start_button.enabled, self.cancel_button.enabled = True, False
        self.progress.end(status)
