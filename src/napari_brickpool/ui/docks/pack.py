"""The "Pack" dock."""

from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, LineEdit, PushButton
from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtWidgets import QFileDialog, QMenu

from napari_brickpool.ui.controllers import jobs
from napari_brickpool.ui.plugin.docking import DOCK, open_dock
from napari_brickpool.ui.widgets.controls import ProblemBox, row, stretchy
from napari_brickpool.ui.widgets.task import Task

_FROM_PATH = "a path"
_LAYOUTS = [("usual names", "usual"), ("the fitter's cache", "cache")]


class PackWidget(Container[Any]):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        self._viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self._packed: Path | None = None
        self.origin = ComboBox(choices=lambda _: self._origins())
        self.source = _box(
            "Dataset, Zarr, TIFF or .npy",
            "A dataset folder or manifest gives a sidecar for each field",
        )
        self.out = _box(
            "Sidecar; for a dataset, optional", "For a dataset: the folder that gets the sidecars"
        )
        self.level = _box(
            "the manifest's, or the finest", "The path of a level in a multiscale store, such as 4"
        )
        self.brick = _box("32", "One side, or z, y, x")
        self.roi = _box(
            "all, or Z0:Z1,Y0:Y1,X0:X1", "Only this part is packed. Coordinates stay as they are"
        )
        self.mask = _box("a CT volume, or none", "Voxels at which this CT volume is 0 are dropped")
        self.window = _box("LO:HI, unless it is uint8", "LO becomes 1 and HI 255. 0 stays no data")
        self.naming = ComboBox(choices=_LAYOUTS, tooltip="What a dataset's sidecars are called")
        self.force = CheckBox(text="Replace existing sidecars")
        self.task: Task[jobs.PackResult] = Task("Pack", self._on_packed, self._on_failed)
        self.view_button = PushButton(text="View the result", visible=False)
        self.problems = ProblemBox()
        for choice in (self.origin, self.naming):
            stretchy(choice)
        self._source_row = row(self.source, self._browser(self.source), caption="Source")
        self.extend(
            [
                row(self.origin, caption="From"),
                self._source_row,
                row(self.out, self._browser(self.out, is_output=True), caption="Output"),
                row(self.level, caption="Level"),
                row(self.brick, caption="Brick"),
                row(self.roi, caption="Region"),
                row(self.mask, self._browser(self.mask), caption="Mask"),
                row(self.window, caption="Window"),
                row(self.naming, caption="Layout"),
                self.force,
                self.task.widget,
                self.view_button,
                self.problems.widget,
            ]
        )
        self.margins = (6, 6, 6, 6)
        self.native.layout().setSpacing(4)
        self.native.layout().addStretch(1)
        self.native.setMinimumWidth(330)
        self.origin.changed.connect(self._on_origin_chosen)
        self.task.start_button.clicked.connect(self._pack)
        self.view_button.clicked.connect(self._view)
        events = self._viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            event.connect(self.origin.reset_choices)

    def _origins(self) -> list[tuple[str, Image | None]]:
        layers = (
            each for each in self._viewer.layers if isinstance(each, Image) and each.ndim >= 3
        )
        return [(_FROM_PATH, None), *((f"layer: {layer.name}", layer) for layer in layers)]

    def _browser(self, box: LineEdit, *, is_output: bool = False) -> PushButton:
        def choose(ask: Any) -> None:
            answer = ask(self.native, "Choose", box.value)
            box.value = (answer if isinstance(answer, str) else answer[0]) or box.value

        button = PushButton(text="…")
        button.native.setFixedWidth(28)
        menu = QMenu(button.native)
        menu.addAction("Folder…", lambda: choose(QFileDialog.getExistingDirectory))
        file_dialog = QFileDialog.getSaveFileName if is_output else QFileDialog.getOpenFileName
        menu.addAction("New name…" if is_output else "File…", lambda: choose(file_dialog))
        button.clicked.connect(
            lambda: menu.popup(button.native.mapToGlobal(button.native.rect().bottomLeft()))
        )
        return button

    def _on_origin_chosen(self) -> None:
        self._source_row.enabled = self.origin.value is None

    def _pack(self) -> None:
        boxes = {
            "out": self.out,
            "level": self.level,
            "brick": self.brick,
            "roi": self.roi,
            "mask": self.mask,
            "window": self.window,
        }
        options: dict[str, Any] = {name: box.value.strip() or None for name, box in boxes.items()}
        options |= {"layout": self.naming.value, "force": self.force.value}
        layer = self.origin.value
        source = self.source.value if layer is None else layer.as_layer_data_tuple()[:2]
        self._on_failed("")
        self.task.start("Packing", partial(jobs.pack_source, source, options), "bricks, ")

    def _on_packed(self, result: jobs.PackResult) -> None:
        self._packed, self.view_button.visible = result.place, True
        self.task.progress.status.value = result.summary
        self.problems.report("pack", "\n".join(result.problems))

    def _on_failed(self, problem: str) -> None:
        self.view_button.visible = False
        self.problems.report("pack", problem)

    def _view(self) -> None:
        open_dock(self._viewer, DOCK).open(self._packed)


def _box(placeholder: str, tooltip: str) -> LineEdit:
    box = LineEdit(tooltip=tooltip)
    box.native.setPlaceholderText(placeholder)
    stretchy(box)
    return box
