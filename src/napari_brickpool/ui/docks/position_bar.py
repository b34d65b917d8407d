"""The bar above the canvas: the position, its frame, and what is done there most often."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QApplication, QCheckBox, QLabel, QLineEdit, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.marks import Mark, mark_at
from napari_brickpool.model.positions import chosen_frame, frames
from napari_brickpool.model.units import Constants
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.exporting import FIGURE_FILES, Exporter
from napari_brickpool.ui.docks.figure import figure_of
from napari_brickpool.ui.panes.side_panes import SidePanes
from napari_brickpool.ui.widgets.kit import (
    Choice,
    bind,
    button,
    column,
    follow,
    line,
    narrow,
    show_text,
    taken,
)


class FrameChoice(Choice):
    def __init__(self, controllers: Controllers, constants: Callable[[], Constants]) -> None:
        super().__init__(
            tip="What all positions and ranges count. VC3D and the fitter use fit voxels"
        )
        self._workspace, self._constants = controllers.workspace, constants
        self.setSizeAdjustPolicy(self.SizeAdjustPolicy.AdjustToContents)
        self.keep_whole()
        self.textActivated.connect(controllers.navigator.choose_frame)
        follow(self, controllers.workspace.events.display, self.refresh)

    def refresh(self) -> None:
        chosen = chosen_frame(constants := self._constants(), self._workspace.display.frame)
        self.offer({name: name for name in frames(constants)}, chosen.name)


class PositionBar(QWidget):
    def __init__(self, controllers: Controllers, sides: SidePanes) -> None:
        super().__init__()
        self._controllers, self.marker = controllers, controllers.marker
        self._scene = scene = controllers.scene
        self._marked: tuple[str, Mark] | None = None
        self.axes, self.frame = QLabel(), FrameChoice(controllers, lambda: scene.constants)
        tip = "The position. Type or paste another, and press Enter to go there (G)"
        self.box = narrow(QLineEdit(toolTip=tip, minimumWidth=110, returnPressed=self._go))
        self.note = narrow(
            QLineEdit(
                placeholderText="Marked. Type a note, and press Enter",
                toolTip="The note of the mark that was just made. It may stay empty",
                visible=False,
                returnPressed=self._take_note,
            )
        )
        self.copy_button = button("Copy", self._copy, "Copy the position (Shift+C)")
        tip = "Show the z, y and x planes through the position (Shift+T)"
        self.three_planes = QCheckBox("3 planes", toolTip=tip)
        bind(self.three_planes, scene.workspace, "display", "has_three_planes")
        self.mark_button = button("Mark", self._mark, "Mark the crosshair, with a note (M)")
        tip = "Export what is in view of the selected layer, with marks and the position (Shift+F)"
        report, figure = partial(scene.report, "position"), partial(figure_of, controllers, sides)
        self.exporter = Exporter(scene, report, figure, "Figure…", tip, FIGURE_FILES)
        self.note.installEventFilter(self)
        scene.viewer.layers.selection.events.active.connect(self._forget_problem)
        self._place = line(self.axes, self.box, self.frame, self.copy_button, stretch=1)
        tools = self.three_planes, self.mark_button, self.exporter.button
        row = line(line(self._place, self.note), *tools, stretch=0)
        column(row, self.exporter.bar, into=self).layout().setContentsMargins(4, 0, 4, 3)
        for signal in (scene.changed, scene.workspace.events.display):
            follow(self, signal, self._follow_scene)
        follow(self, scene.slid, self._show)
        follow(self, controllers.navigator.placed, self._on_placed)
        self._follow_scene()

    def start_typing(self) -> None:
        self.box.setFocus()
        self.box.selectAll()

    def step(self, undo_or_redo: Callable[[], None]) -> None:
        """While the user draws in another layer, the key is not meant for the marks."""
        active = self._scene.viewer.layers.selection.active
        if not active or active.mode == "pan_zoom" or self._controllers.mark_layers.name_of(active):
            undo_or_redo()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        is_escape = event.type() == QEvent.Type.KeyPress and event.key() == Qt.Key.Key_Escape
        if is_escape or event.type() == QEvent.Type.FocusOut:
            self._take_note()
        return bool(is_escape)

    def _forget_problem(self) -> None:
        self._scene.report("position", "")

    def _follow_scene(self) -> None:
        self.setHidden(not self._scene.fields)
        self.axes.setText(", ".join(reversed(self._scene.axis_names)))
        self.frame.refresh()
        self._show()

    def _show(self) -> None:
        view = self._scene.viewport
        show_text(self.box, "" if view is None else self._scene.frame.xyz(view.sliders))

    def _on_placed(self) -> None:
        self.box.setModified(False)
        self._take_note()
        self._forget_problem()
        self.exporter.bar.job.say("")
        self._show()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except BrickpoolError as error:
            self._scene.report("position", str(error))

    def _go(self) -> None:
        with self._reporting():
            self._controllers.navigator.go_to_text(self.box.text())
            self._hand_keys_back(self.box)

    def _copy(self) -> None:
        self.box.setModified(False)
        self._show()
        QApplication.clipboard().setText(self.box.text())

    def _mark(self) -> None:
        self._take_note()
        with self._reporting():
            self._marked = self.marker.mark()
            self._controllers.mark_layers.reveal(self._marked[0])
            self._controllers.navigator.is_placed = True
            self._place.hide()
            self.note.show()
            self.note.setFocus()

    def _take_note(self) -> None:
        marked, self._marked, text = self._marked, None, taken(self.note).strip()
        if marked is None:
            return
        self._hand_keys_back(self.note)
        self.note.clear()
        self.note.hide()
        self._place.show()
        if text and (own := self.marker.named(marked[0])):
            table = self.marker.tables[own.name]
            rows = np.flatnonzero(table["mark"] >= 0).tolist()
            for row in [row for row in rows if mark_at(table, row) == marked[1]][-1:]:
                self.marker.amend(own.edited(table, {row: {"note": text}}))

    def _hand_keys_back(self, box: QLineEdit) -> None:
        """The next key should reach the viewer, and not be typed."""
        if self.window().focusWidget() is box:
            self.parent().parent().setFocus()
