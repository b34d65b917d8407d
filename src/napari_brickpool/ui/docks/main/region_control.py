"""The z, y and x ranges of the next load, linked both ways to a rectangle in the viewer."""

import math
from contextlib import suppress
from functools import partial

from qtpy.QtWidgets import QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Span
from napari_brickpool.model.queries.finding import Bricks, Estimate, ListBricks
from napari_brickpool.model.units import Name, from_fit_z
from napari_brickpool.model.world import chosen_world
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.layers.rectangle import RegionRectangle
from napari_brickpool.ui.napari_internals import compile_shapes
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.scene.source_layer import world_of
from napari_brickpool.ui.widgets.kit import button, column, follow, line
from napari_brickpool.ui.widgets.range_control import RangeControl

_DRAW = "Draw y, x"


class RegionControl(QWidget):
    def __init__(self, scene: Scene, loader: Loader) -> None:
        super().__init__()
        self._scene, self._loader, self._workspace = scene, loader, scene.workspace
        self._drawn: Estimate | None = None
        self._fit_scale = 1.0
        self.ranges = [RangeControl(AXES[axis], partial(self._edit, axis)) for axis in range(3)]
        self.fit_z = RangeControl(
            "fit z", lambda span: self._edit(0, from_fit_z(*span, self._fit_scale))
        )
        self.fit_z.tooltip = "The same z range, in the voxels of the fitter and its files"
        self.draw = button(_DRAW, lambda: None, "Drag a rectangle over a map of the bricks")
        self.draw.setCheckable(True)
        self.draw.toggled.connect(self._on_draw_toggled)
        self.whole = button("Whole volume", lambda: scene.workspace.edit("draft", ranges=None))
        column(self.fit_z, *self.ranges, line("", self.draw, self.whole), into=self)
        self.rectangle = RegionRectangle(
            self, scene, self._on_drawn, lambda: self.draw.setChecked(False)
        )
        self._compiling = scene.job(partial(scene.report, "rectangle"), self)
        follow(self, loader.changed, self._show)
        self._show()

    @property
    def _spans(self) -> list[Span]:
        draft = self._workspace.draft
        return list(draft.ranges or [(0, side) for side in draft.shape or (0, 0, 0)])

    def _edit(self, axis: int, *spans: Span) -> None:
        ranges = self._spans
        ranges[axis : axis + len(spans)] = spans
        self._workspace.edit("draft", ranges=tuple(ranges))

    def _show(self) -> None:
        estimate, draft, spans = self._loader.estimate, self._workspace.draft, self._spans
        self.setEnabled(is_open := estimate is not None and not self._loader.is_loading)
        for control, span, side in zip(self.ranges, spans, draft.shape or (1, 1, 1), strict=True):
            control.show_span(span, (0, side))
        chosen = (each for each in self._loader.found if each.id in self._loader.selection.chosen)
        self.ranges[0].caption.value = next((each.axis_names for each in chosen), AXES)[0]
        scale = estimate and estimate.constants.known(Name.FIT_SCALE)
        self.fit_z.visible = bool(scale)
        if estimate and scale:
            # What was typed in fit voxels stays for as long as it gives the z range.
            self._fit_scale, (low, high), span = scale.value, spans[0], self.fit_z.value
            if from_fit_z(*span, scale.value) != spans[0]:
                span = math.ceil(low * scale.value), math.floor(high * scale.value)
            self.fit_z.show_span(span, (0, math.floor(estimate.shape[0] * scale.value)))
        world = estimate and chosen_world(estimate.constants, draft.units.positions_in)
        with suppress(BrickpoolError):  # the loader reports a layer that is rotated
            world = world if self._loader.layer is None else world_of(self._loader.layer)
        if not is_open or world != self.rectangle.world:
            self.draw.setChecked(False)
            self.rectangle.world = world or self.rectangle.world
        elif (
            estimate
            and self.rectangle.shapes is not None
            and estimate.region != (self._drawn and self._drawn.region)
        ):
            self._drawn = estimate
            self.rectangle.update(self._bricks(), estimate)

    def _bricks(self) -> Bricks:
        return self._scene.engine.run(ListBricks(next(iter(self._loader.selection.chosen))))

    def _on_draw_toggled(self, is_on: bool) -> None:
        self.draw.setText("Preparing…" if is_on else _DRAW)
        if is_on:
            self._compiling.start(compile_shapes, self._show_rectangle)
        else:
            self._compiling.drop()
            self.rectangle.hide()

    def _show_rectangle(self, nothing: None) -> None:
        self.draw.setText(_DRAW)
        if (estimate := self._loader.estimate) is not None:
            self._drawn = estimate
            self.rectangle.show(self._bricks(), estimate)

    def _on_drawn(self, y: Span, x: Span) -> None:
        shape = self._workspace.draft.shape or (0, 0, 0)
        ends = zip((y, x), shape[1:], strict=True)
        self._edit(1, *((min(max(low, 0), n), min(max(high, 0), n)) for (low, high), n in ends))
