"""The choice of device, and its free memory, measured again every few seconds."""

from collections.abc import Callable
from functools import partial

from magicgui.widgets import ComboBox, LineEdit
from qtpy.QtCore import QTimer

from napari_brickpool.core.sizes import Budget
from napari_brickpool.ui.controllers import load_jobs
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.controllers.settings import recalled, remember
from napari_brickpool.ui.widgets.controls import ProblemBox, row
from napari_brickpool.ui.worker import Worker

_REFRESH_MS = 2000
_AUTO = "auto"


class DeviceControl:
    def __init__(
        self,
        scene: Scene,
        problems: ProblemBox,
        is_settled: Callable[[], bool],
        on_change: Callable[[], None],
    ) -> None:
        """`is_settled` is false while a load holds memory that the scene does not know of."""
        self._scene, self._problems = scene, problems
        self._is_settled, self._on_change = is_settled, on_change
        self.budget: Budget | None = None
        self.is_stale = False
        """Whether a first measurement is still due."""
        self._names = list(dict.fromkeys((_AUTO, recalled("device") or _AUTO)))
        self.choice = ComboBox(choices=lambda _: self._names, value=self._names[-1])
        self.choice.changed.connect(self._on_chosen)
        self.limit = LineEdit(
            tooltip="The most memory for all fields together, such as 6GiB, or 50% of what is free"
        )
        self.limit.native.setPlaceholderText("Memory: auto")
        self.limit.value = recalled("memory")
        self.limit.native.setFixedWidth(116)
        self.limit.native.editingFinished.connect(self._on_limit_typed)
        self._measured_limit: str | None = None
        self.widget = row(self.choice, self.limit, caption="Device")
        self._worker = Worker(self.widget.native, self._on_surveyed, self._on_failed)
        self._timer = QTimer(self.widget.native, interval=_REFRESH_MS, timeout=self.measure)

    @property
    def memory(self) -> str | None:
        text = self.limit.value.strip()
        return None if text.lower() in ("", _AUTO) else text

    def choose(self, name: str) -> None:
        self._offer([name])
        with self.choice.changed.blocked():
            self.choice.value = name

    def measure_anew(self) -> None:
        self.budget, self.is_stale, self._measured_limit = None, True, self.memory
        self._worker.drop()
        self._timer.start()
        self.measure()
        self._on_change()

    def measure(self) -> None:
        if self._is_settled() and (self.is_stale or self.widget.native.isVisible()):
            job = partial(
                load_jobs.survey, self.choice.value, self._measured_limit, self._scene.held_bytes()
            )
            self._worker.submit(job, keep_running=True)

    def _on_chosen(self, name: str) -> None:
        self._problems.report("settings", remember(device=name))
        self.measure_anew()

    def _on_limit_typed(self) -> None:
        if self.memory != self._measured_limit:
            self._problems.report("settings", remember(memory=self.memory or ""))
            self.measure_anew()

    def _offer(self, names: list[str]) -> None:
        if new := [name for name in names if name not in self._names]:
            self._names += new
            with self.choice.changed.blocked():
                self.choice.reset_choices()

    def _on_surveyed(self, survey: load_jobs.Survey) -> None:
        self._offer(survey.devices)
        self.budget, self.is_stale = survey.budget, False
        self._problems.report("device", survey.problem)
        self._on_change()

    def _on_failed(self, problem: str) -> None:
        self._timer.stop()
        self._on_surveyed(load_jobs.Survey(["cpu"], None, problem))
