"""Show a job's progress and its Cancel button, in a dock or in a modal dialog."""

import threading

from qtpy.QtCore import QEventLoop, Qt, QTimer
from qtpy.QtWidgets import QApplication, QDialog, QMainWindow, QProgressBar, QWidget

from napari_brickpool.core.errors import BrickpoolError, Cancelled
from napari_brickpool.core.progress import silent
from napari_brickpool.ui.jobs import Answer, Job, Work
from napari_brickpool.ui.widgets.kit import button, column, follow, line, note, page

_REFRESH_MS, _DIALOG_WIDTH = 50, 420


class JobBar(QWidget):
    """The bar and Cancel appear once the work proves slow. `starters` are off while it runs."""

    def __init__(self, job: Job, *starters: QWidget) -> None:
        super().__init__()
        self.job, self._starters = job, starters
        self.bar, self.status = QProgressBar(), note()
        self.cancel_button = button("Cancel", job.cancel, "Stop this work", 56)
        self._running = line(self.bar, self.cancel_button, stretch=0)
        self._is_revealed = False
        column(self._running, self.status, into=self)
        self._timer = QTimer(self, interval=_REFRESH_MS, timeout=self._show)
        follow(self, job.changed, self._show)
        self._show()

    def _show(self) -> None:
        job, text = self.job, self.job.status
        self._is_revealed = job.is_wanted and (self._is_revealed or job.is_slow)
        if self._is_revealed:
            done, total, detail = job.progress or (0, 0, f"{job.activity}…")
            self.bar.setRange(0, total)
            self.bar.setValue(done)
            text = f"{done:,} of {total:,} {job.noun}" * (total > 0) + detail
        self._running.setVisible(self._is_revealed)
        self.status.setText(text)
        self.status.setVisible(bool(text))
        for starter in self._starters:
            starter.setEnabled(not job.busy)
        if job.busy != self._timer.isActive():
            self._timer.start() if job.busy else self._timer.stop()


def wait_for(title: str, work: Work[Answer], noun: str) -> Answer:
    """Run work whose answer napari wants at once. If it is slow, a modal dialog shows meanwhile."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_main_thread and isinstance(QApplication.instance(), QApplication)):
        return work(silent)
    answers: list[Answer] = []
    problems: list[str] = []
    (job := Job(problems.append)).start(work, answers.append, "Starting", noun)
    loop, tick = QEventLoop(), QTimer(interval=_REFRESH_MS)
    for signal in (job.changed, tick.timeout):
        signal.connect(lambda: loop.quit())
    tick.start()
    while job.busy and not job.is_slow:
        loop.exec(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
    if job.busy:
        _watch(title, job)
    if not answers:
        raise BrickpoolError(problems[0]) if problems else Cancelled(f"{title} was cancelled.")
    return answers[0]


def _watch(title: str, job: Job) -> None:
    """The dialog stays until the work has ended. Work that is cancelled too late still finishes."""
    windows = (each for each in QApplication.topLevelWidgets() if isinstance(each, QMainWindow))
    owner = QApplication.activeWindow() or next(windows, None)  # which gives it napari's theme
    dialog = QDialog(owner, windowTitle=title, minimumWidth=_DIALOG_WIDTH)
    dialog.setWindowModality(Qt.WindowModality.ApplicationModal)
    page(JobBar(job), into=dialog, margin=9)
    follow(dialog, job.changed, lambda: job.busy or dialog.accept())
    try:
        while job.busy and not dialog.exec():
            job.cancel()
    finally:
        dialog.deleteLater()
