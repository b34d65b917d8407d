"""An Export button that writes in the background."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari_brickpool.analysis.targets import Target, inputs_of
from napari_brickpool.ui.controllers.settings import remember
from napari_brickpool.ui.docks.sheets.workbench import Workbench
from napari_brickpool.ui.widgets.export_dialog import ask_for_target
from napari_brickpool.ui.widgets.layout import ACTION, button, reported
from napari_brickpool.ui.worker import Worker

Save = Callable[[Target], Path]


class Exporter:
    """`prepare` is called at the click, and what it gives then runs on a worker."""

    def __init__(
        self, bench: Workbench, name: str, kinds: dict[str, str], prepare: Callable[[], Save]
    ) -> None:
        self._bench, self._name, self._kinds, self._prepare = bench, name, kinds, prepare
        self.button = button("Export…", self._export)
        self.button.setEnabled(False)
        self._worker = Worker(self.button, self._on_written, bench.reporter(ACTION))

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def _export(self) -> None:
        self._bench.said.visible = False
        with reported(self._bench.problems):
            save = self._prepare()
            inputs = inputs_of(each.placement.source for each in self._bench.scene.fields)
            if target := ask_for_target(self.button, [self._name], self._kinds, inputs):
                self._worker.submit(partial(save, target), keep_running=True)

    def _on_written(self, path: Path) -> None:
        self._bench.said.value = f"Wrote {path.name}"
        self._bench.said.visible = True
        self._bench.problems.report("settings", remember(export=str(path)))
