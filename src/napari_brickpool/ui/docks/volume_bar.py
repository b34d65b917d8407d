"""The bar that appears above the canvas in 3-D: the mode, the cut and the turntable."""

from dataclasses import replace
from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSlider, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.casting import MODES, as_triple
from napari_brickpool.model.queries.casting import SaveTurntable
from napari_brickpool.model.statistics import Options
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.exporting import Exporter, Prepared
from napari_brickpool.ui.widgets.kit import Choice, bind, button, column, follow, line

_FILES = {"Animation (*.gif)": ".gif", "Figure of six views (*.png)": ".png"}
_FACING = 3
_LONGEST_SIDE = 2048
"""Of a turntable's views, in pixels. An animation of larger ones would take gigabytes."""


class VolumeBar(QWidget):
    def __init__(self, controllers: Controllers) -> None:
        super().__init__(visible=False)
        self._scene, self._caster = scene, caster = controllers.scene, controllers.caster
        tip = (
            "lit shows the surfaces at each layer's iso threshold. The others show a statistic of "
            "all voxels behind each pixel"
        )
        self.mode = Choice.of(*MODES, tip=tip)
        self.mode.activated.connect(lambda: caster.choose_mode(self.mode.value))
        self.cut = Choice(tip="Take away the side of a plane that faces you now")
        self.cut.activated.connect(self._aim_cut)
        self.depth = QSlider(
            Qt.Orientation.Horizontal, maximum=100, toolTip="How deep the cut goes"
        )
        bind(self.depth, scene.workspace, "cutting", "depth")
        tip = "Export views from all round the selected layer, as an animation or a figure"
        report = partial(scene.report, "turntable")
        self.exporter = Exporter(scene, report, self._turntable, "Turntable…", tip, _FILES, "views")
        for each in (self.mode, self.cut):
            each.setSizeAdjustPolicy(each.SizeAdjustPolicy.AdjustToContents)
            each.keep_whole()
        tip = "Stop reading bricks for this picture. A change of the view starts again"
        self.cancel_button = button("Cancel", caster.stop_reading, tip)
        (policy := self.cancel_button.sizePolicy()).setRetainSizeWhenHidden(True)
        self.cancel_button.setSizePolicy(policy)  # or the slider would jump during a drag
        row = line(
            self.mode, self.cut, self.depth, self.cancel_button, self.exporter.button, stretch=2
        )
        column(row, self.exporter.bar, into=self).layout().setContentsMargins(4, 0, 4, 3)
        for signal in (caster.changed, scene.workspace.events.cutting):
            follow(self, signal, self._show)

    def _show(self) -> None:
        focus, normal = self._caster.focus, self._scene.workspace.cutting.normal
        self.setVisible(focus is not None)
        self.cancel_button.setVisible(bool(self._caster.unfinished))
        if focus is not None:
            self.mode.show_value(self._caster.mode_of(focus.layer))
        names = {f"Cut across {name}": axis for axis, name in enumerate(self._scene.axis_names)}
        axes = np.flatnonzero(normal or ()).tolist()
        chosen = _FACING if len(axes) > 1 else next(iter(axes), None)
        self.cut.offer({"No cut": None, **names, "Cut facing you": _FACING}, chosen)
        self.depth.setEnabled(normal is not None)

    def _aim_cut(self) -> None:
        view, axis, normal = self._scene.viewport, self.cut.value, None
        if view is not None and axis is not None:
            normal = -view.camera.axes[2] * self._scene.fields[0].world.scale()
            if axis != _FACING:
                normal = np.eye(3)[axis] * (1 if normal[axis] >= 0 else -1)
            normal = as_triple((normal / np.linalg.norm(normal)).round(6))
        self._scene.workspace.edit("cutting", normal=normal)
        self._show()

    def _turntable(self) -> Prepared:
        if (focus := self._caster.focus) is None:
            raise BrickpoolError("A turntable shows a field in 3-D. Make a field's layer visible.")
        # The views are square, since what lies across the screen may turn upright.
        side = min(max((shot := focus.sight.shot).camera.size), _LONGEST_SIDE)
        camera = replace(shot.camera, size=(side, side))
        sight = replace(focus.sight, shot=replace(shot, camera=camera))
        return Options(("turntable",), 0), False, partial(SaveTurntable, sight, focus.look)
