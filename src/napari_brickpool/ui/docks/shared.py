"""The parts that several docks share: the preview panel, the choice of a field, and Export."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QFileDialog, QMessageBox, QWidget

from napari_brickpool.engine.user_files.settings import recalled, remember
from napari_brickpool.model.queries import Destination, Query
from napari_brickpool.model.queries.files import CheckDestination
from napari_brickpool.model.queries.viewing import Written
from napari_brickpool.model.statistics import STATISTICS, Options
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    Choice,
    ProblemBox,
    bind,
    button,
    column,
    follow,
    line,
)
from napari_brickpool.ui.widgets.range_control import RangeControl

_IMAGE_FILES = {
    "Calibrated TIFF (*.tif *.tiff)": ".tif",
    "NumPy (*.npy)": ".npy",
    "PNG with a colour bar (*.png)": ".png",
    "SciPy CSR (*.npz)": ".npz",
}
_TABLE_FILES = {"CSV (*.csv)": ".csv"}

Prepared = tuple[Options, bool, Callable[[Destination], Query[list[Written]]]]
"""What is to be exported, whether that is a table, and how to ask for it."""


def scene_problems(scene: Scene) -> ProblemBox:
    """Make a box that also shows what goes wrong in the scene itself."""
    box = ProblemBox()

    def show() -> None:
        box.report("scene", "\n".join(filter(None, scene.problems.values())))

    follow(box, scene.changed, show)
    show()
    return box


class FieldPicker(Choice):
    """It edits the `field` of one part of the workspace."""

    def __init__(self, scene: Scene, part: str) -> None:
        super().__init__()
        self._scene, self._part = scene, part
        self.currentIndexChanged.connect(lambda: scene.workspace.edit(part, field=self.value))
        for signal in (scene.changed, scene.workspace.events[part]):
            follow(self, signal, self._show)
        self._show()

    @property
    def loaded(self) -> LoadedField:
        return self._scene.named(getattr(self._scene.workspace, self._part).field)

    def _show(self) -> None:
        names = {each.name: each.name for each in self._scene.fields}
        self.offer(names, names and self.loaded.name)


class Exporter:
    """An Export button that asks where to, and writes in the background."""

    def __init__(self, scene: Scene, problems: ProblemBox, prepare: Callable[[], Prepared]) -> None:
        self._scene, self._problems, self._prepare = scene, problems, prepare
        self.button = button("Export…", self._export)
        self.bar = JobBar(scene.job(problems.reporter(ACTION), self.button))

    def _export(self) -> None:
        if self.bar.job.busy:  # a second export would stop the first
            return
        self.bar.job.say("")
        with self._problems.catching():
            options, is_table, query_for = self._prepare()
            if destination := _ask_where(self.button, self._scene, options, is_table):
                work = self._scene.work(query_for(destination))
                self.bar.job.start(work, self._on_written, "Exporting", "bricks, ")

    def _on_written(self, files: list[Written]) -> None:
        self.bar.job.say(f"Wrote {', '.join(Path(each.path).name for each in files)}")
        self._problems.report("settings", remember(export=files[0].path))


def _ask_where(
    parent: QWidget, scene: Scene, options: Options, is_table: bool
) -> Destination | None:
    """Give None if the user declines. A source of the fields is refused without a question."""
    kinds, last = _TABLE_FILES if is_table else _IMAGE_FILES, Path(recalled("export") or "export")
    kind = next((k for k in kinds if kinds[k] == last.suffix), next(iter(kinds)))
    start = str(last.parent / ("_".join(options.statistics) + kinds[kind]))
    text, kind = QFileDialog.getSaveFileName(parent, "Export", start, ";;".join(kinds), kind)
    if not text:
        return None
    typed = Path(text).absolute()
    path = typed if typed.suffix else typed.with_suffix(kinds[kind])  # not every dialog adds it
    destination = Destination(str(path), True, tuple(each.id for each in scene.fields))
    replaced = scene.engine.run(CheckDestination(destination, options, is_table))
    # The dialog has asked about the typed name, but has not said that it is no export.
    files = [Path(file) for file in sorted(replaced) if replaced[file] or Path(file) != typed]
    question = f"Replace {', '.join(file.name for file in files)}?"
    for file in (file for file in files if replaced[str(file)]):
        question += f"\n{file.name} is not an earlier export, or has changed since."
    if files and not confirmed(parent, question):
        return None
    return replace(destination, force=any(replaced.values()))


def confirmed(parent: QWidget, question: str) -> bool:
    answers = QMessageBox.StandardButton
    box = QMessageBox(parent, text=question)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setStandardButtons(answers.Yes | answers.No)
    box.setDefaultButton(answers.No)
    return bool(box.exec() == answers.Yes)


OFF, SEVERAL = "none", "several"


class PreviewPanel(QWidget):
    def __init__(self, controllers: Controllers, problems: ProblemBox) -> None:
        super().__init__()
        self._scene, self._problems = controllers.scene, problems
        self._previewer, workspace = controllers.previewer, controllers.workspace
        self.statistic = Choice.of(OFF, *STATISTICS, SEVERAL)
        self.statistic.view().setRowHidden(len(STATISTICS) + 1, True)
        tip = "Turns the viewer too, so that slices and previews line up"
        self.axis = Choice(tip=tip)
        self.axis.keep_whole()
        tip = "The range follows the slider. Right-click that to set the thickness"
        self.live = bind(QCheckBox("Live", toolTip=tip), workspace, "preview", "is_live")
        self.range = RangeControl(
            "Range", lambda span: workspace.edit("preview", span=span, is_live=False)
        )
        self.bar = JobBar(self._previewer.job)
        self.brightest_button = button("", self._go_to_brightest)
        top = line("Preview", self.statistic, self.axis, self.live, stretch=1)
        column(top, self.range, line(self.bar, self.brightest_button, stretch=0), into=self)
        self.statistic.currentIndexChanged.connect(self._on_statistic_chosen)
        self.axis.currentIndexChanged.connect(self._scene.look_along)
        for signal in (self._previewer.changed, workspace.events.preview):
            follow(self, signal, self._show)
        self._show()

    def _show(self) -> None:
        previewer, names = self._previewer, self._previewer.choice.statistics
        self.setEnabled(bool(previewer.fields))
        self.statistic.show_value(SEVERAL if len(names) > 1 else next(iter(names), OFF))
        axes = self._scene.axis_names
        self.axis.offer({f"along {name}": n for n, name in enumerate(axes)}, previewer.axis)
        self.range.show_span(previewer.choice.span, previewer.bounds)
        self.brightest_button.setVisible((brightest := previewer.brightest) is not None)
        if brightest is not None:
            self.brightest_button.setText(f"Go to {axes[previewer.axis]} = {brightest:.9g}")
        self._problems.report("preview", previewer.problem)

    def _on_statistic_chosen(self) -> None:
        if (name := self.statistic.value) == SEVERAL:
            return self._show()
        self._scene.workspace.edit("preview", statistics=() if name == OFF else (name,))

    def _go_to_brightest(self) -> None:
        if (index := self._previewer.brightest) is not None and (view := self._scene.viewport):
            view.slide(self._previewer.axis, index)
