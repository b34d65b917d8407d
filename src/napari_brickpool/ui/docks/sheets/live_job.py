"""Work that follows its controls. Only if it is slow does it show progress and Cancel."""

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from qtpy.QtCore import QTimer

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.progress import Progress
from napari_brickpool.ui.widgets.layout import button, line
from napari_brickpool.ui.widgets.progress_display import ProgressDisplay
from napari_brickpool.ui.worker import Worker

Answer = TypeVar("Answer")

_UNNOTICED_MS = 300


class LiveJob(Generic[Answer]):
    """`on_failure` gets a problem, and an empty text once there is none."""

    def __init__(
        self,
        activity: str,
        noun: str,
        on_answer: Callable[[Answer], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._activity, self._noun = activity, noun
        self._on_answer, self._on_failure = on_answer, on_failure
        self._progress = ProgressDisplay()
        self.cancel_button = button("Cancel", self._cancel)
        self.widget = line(self._progress.widget, self.cancel_button)
        self.widget.layout().setStretch(0, 1)
        self.widget.hide()
        self._worker = Worker(self.widget, self._finish, self._fail)
        self._reveal = QTimer(self.widget, singleShot=True, timeout=self.widget.show)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def submit(self, job: Callable[[Progress], Answer], *, is_drag: bool = False) -> None:
        """In a drag, a quick job under way still shows its answer."""
        is_quick = self.widget.isHidden()
        if is_quick and not self._reveal.isActive():
            self._reveal.start(_UNNOTICED_MS)
        self._progress.start(self._activity, self._noun)
        self._worker.submit(partial(job, self._report), keep_running=is_drag and is_quick)

    def drop(self) -> None:
        self._worker.drop()
        self._rest()

    def _report(self, done: int, total: int, detail: str) -> None:
        check_stop()
        self._progress.report(done, total, detail)

    def _cancel(self) -> None:
        self.drop()
        self._on_failure(f"{self._activity} was cancelled.")

    def _finish(self, answer: Answer) -> None:
        self._rest()
        self._on_failure("")
        self._on_answer(answer)

    def _fail(self, problem: str) -> None:
        self._rest()
        self._on_failure(problem)

    def _rest(self) -> None:
        self.widget.hide()
        if self._worker.has_next:
            self._reveal.start(_UNNOTICED_MS)
        else:
            self._reveal.stop()
            self._progress.end("")
