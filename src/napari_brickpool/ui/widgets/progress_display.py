"""A progress bar and a status line that any thread may report to."""

from typing import Any

from magicgui.widgets import Container, ProgressBar
from qtpy.QtCore import QTimer

from napari_brickpool.ui.widgets.controls import note, tighten

_REFRESH_MS = 50


class ProgressDisplay:
    def __init__(self) -> None:
        self.bar, self.status = ProgressBar(visible=False), note()
        self.widget: Container[Any] = Container(widgets=[self.bar, self.status], labels=False)
        tighten(self.widget)
        self._latest: tuple[int, int, str] | None = None
        self._noun = ""
        self._timer = QTimer(self.widget.native, interval=_REFRESH_MS, timeout=self._refresh)

    def start(self, activity: str, noun: str = "") -> None:
        """The bar pulses until the first report. `noun` follows the counts."""
        self._latest, self._noun = None, noun
        self.status.value = f"{activity}…"
        self.bar.native.setRange(0, 0)
        self.bar.visible = True
        self._timer.start()

    def report(self, done: int, total: int, detail: str) -> None:
        self._latest = done, total, detail

    def end(self, status: str) -> None:
        self._timer.stop()
        self.bar.visible = False
        self.status.value = status

    def _refresh(self) -> None:
        if self._latest is not None:
            done, total, detail = self._latest
            self.bar.native.setRange(0, total)
            self.bar.native.setValue(done)
            self.status.value = f"{done:,} of {total:,} {self._noun}" * (total > 0) + detail
