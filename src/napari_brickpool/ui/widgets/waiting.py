"""For work whose answer napari wants at once, on the main thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QDialog, QDialogButtonBox, QMainWindow, QVBoxLayout

from napari_brickpool.core.cancellation import run_cancellable
from napari_brickpool.core.errors import Cancelled
from napari_brickpool.core.progress import Progress, cancellable, silent
from napari_brickpool.ui.widgets.progress_display import ProgressDisplay

Answer = TypeVar("Answer")

_UNNOTICED_SECONDS = 0.3
_POLL_MS, _DIALOG_WIDTH = 20, 420


def wait_for(work: str, job: Callable[[Progress], Answer], noun: str) -> Answer:
    """A job that takes long runs behind a modal dialog with its progress and Cancel."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_main_thread and isinstance(QApplication.instance(), QApplication)):
        return job(silent)
    cancel, display = threading.Event(), ProgressDisplay()
    display.start("Starting", noun)
    with ThreadPoolExecutor(1, "brickpool-worker") as executor:
        future = executor.submit(
            run_cancellable, cancel, job, cancellable(display.report, cancel, work)
        )
        try:
            if not wait([future], _UNNOTICED_SECONDS).done:
                _watch(work, future, display, cancel)
        finally:
            cancel.set()
            display.end("")
    if isinstance(future.exception(), Cancelled):
        raise Cancelled(f"{work} was cancelled.")
    return future.result()


def _watch(
    title: str, future: Future[Answer], display: ProgressDisplay, cancel: threading.Event
) -> None:
    """The dialog stays until the job has ended. One that is cancelled too late still finishes."""
    windows = (each for each in QApplication.topLevelWidgets() if isinstance(each, QMainWindow))
    owner = QApplication.activeWindow() or next(windows, None)  # which gives it napari's theme
    dialog = QDialog(owner, windowTitle=title, minimumWidth=_DIALOG_WIDTH)
    layout = QVBoxLayout(dialog)
    layout.addWidget(display.widget.native)
    layout.addWidget(buttons := QDialogButtonBox(QDialogButtonBox.Cancel, rejected=dialog.reject))
    QTimer(dialog, timeout=lambda: future.done() and dialog.accept()).start(_POLL_MS)
    try:
        while not (future.done() or dialog.exec()):
            cancel.set()
            buttons.setEnabled(False)
            display.start("Cancelling")
    finally:
        dialog.deleteLater()
