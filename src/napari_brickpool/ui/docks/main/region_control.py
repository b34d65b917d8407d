"""The z, y and x ranges of the one region, linked both ways to a rectangle in the viewer."""

from contextlib import suppress
from functools import partial

from qtpy.QtWidgets import QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Region, Span
from napari_brickpool.model.positions import Frame, chosen_frame
from napari_brickpool.model.queries.finding import Bricks, Estimate, ListBricks
from napari_brickpool.model.units import Constants
from napari_brickpool.model.world import chosen_world
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.position_bar import FrameChoice
from napari_brickpool.ui.layers.rectangle import RegionRectangle
from napari_brickpool.ui.napari_internals import compile_shapes
from napari_brickpool.ui.scene.source_layer import world_of
from napari_brickpool.ui.widgets.kit import ProblemBox, button, column, follow, heading, line
from napari_brickpool.ui.widgets.range_control import RangeControl

_DRAW = "Draw y, x"


class RegionControl(QWidget):
    def __init__(self, controllers: Controllers, problems: ProblemBox) -> None:
        super().__init__()
        self._scene, self._loader = scene, loader = controllers.scene, controllers.loader
        self._workspace, self._problems = scene.workspace, problems
        self._drawn: Estimate | None = None
        self.frame = FrameChoice(controllers, lambda: self._constants)
        self.ranges = [RangeControl(AXES[axis], partial(self._on_typed, axis)) for axis in range(3)]
        self.draw = button(_DRAW, lambda: None, "Drag a rectangle over a map of the bricks")
        self.draw.setCheckable(True)
        self.draw.toggled.connect(self._on_draw_toggled)
        self.in_view = button(
            "In view", self._take_view, "Take what the canvas shows of each slice"
        )
        self.whole = button(
            "Whole volume", lambda: scene.workspace.edit("draft", ranges=None), "Take all of it"
        )
        top = line(heading("2  Region"), self.frame, stretch=0)
        column(top, *self.ranges, line(self.in_view, self.draw, self.whole), into=self)
        self.rectangle = RegionRectangle(
            self, scene, self._on_drawn, lambda: self.draw.setChecked(False)
        )
        self._compiling = scene.job(partial(scene.report, "rectangle"), self)
        for signal in (loader.changed, scene.workspace.events.display):
            follow(self, signal, self._show)
        self._show()

    @property
    def _constants(self) -> Constants:
        return estimate.constants if (estimate := self._loader.planner.estimate) else Constants()

    @property
    def _frame(self) -> Frame:
        return chosen_frame(self._constants, self._workspace.display.frame)

    @property
    def _spans(self) -> list[Span]:
        draft = self._workspace.draft
        return list(draft.ranges or [(0, side) for side in draft.shape or (0, 0, 0)])

    def _edit(self, axis: int, *spans: Span) -> None:
        ranges = self._spans
        ranges[axis : axis + len(spans)] = spans
        self._workspace.edit("draft", ranges=tuple(ranges))

    def _on_typed(self, axis: int, span: Span) -> None:
        self._edit(axis, self._frame.to_span(axis, span))

    def _take_view(self) -> None:
        with self._problems.catching():
            view, whole = (
                self._scene.viewport,
                Region.whole(self._workspace.draft.shape or (1, 1, 1)),
            )
            if view is None or not view.is_flat or (seen := view.in_view(whole)) is None:
                raise BrickpoolError("No slice is in view. Switch to 2-D, and move onto one.")
            self._edit(0, *(self._spans[n] if n == view.axis else seen.ends[n] for n in range(3)))

    def _show(self) -> None:
        planner, draft, frame = self._loader.planner, self._workspace.draft, self._frame
        estimate = planner.estimate
        self.setEnabled(
            is_open := estimate is not None
            and not (self._loader.is_loading and self._loader.is_replacing)
        )
        self.in_view.setEnabled(planner.is_draft_shown)
        self.frame.refresh()
        for axis, (control, span) in enumerate(zip(self.ranges, self._spans, strict=True)):
            # What was typed in a finer frame stays for as long as it gives these voxels.
            is_typed = frame.to_span(axis, control.value) == span
            bounds = frame.from_span(axis, (0, draft.shape[axis] if draft.shape else 1))
            control.show_span(control.value if is_typed else frame.from_span(axis, span), bounds)
        chosen = (each for each in planner.found if each.id in planner.selection.chosen)
        self.ranges[0].caption.value = next((each.axis_names for each in chosen), AXES)[0]
        world = estimate and chosen_world(estimate.constants, draft.units.positions_in)
        with suppress(BrickpoolError):  # the loader reports a layer that is rotated
            world = (
                world
                if self._loader.planner.layer is None
                else world_of(self._loader.planner.layer)
            )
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
        planner = self._loader.planner
        return planner.engine.run(ListBricks(next(iter(planner.selection.chosen))))

    def _on_draw_toggled(self, is_on: bool) -> None:
        self.draw.setText("Preparing…" if is_on else _DRAW)
        if is_on:
            self._compiling.start(compile_shapes, self._show_rectangle)
        else:
            self._compiling.drop()
            self.rectangle.hide()

    def _show_rectangle(self, nothing: None) -> None:
        self.draw.setText(_DRAW)
        if (estimate := self._loader.planner.estimate) is not None:
            self._drawn = estimate
            self.rectangle.show(self._bricks(), estimate)

    def _on_drawn(self, y: Span, x: Span) -> None:
        shape = self._workspace.draft.shape or (0, 0, 0)
        ends = zip((y, x), shape[1:], strict=True)
        self._edit(1, *((min(max(low, 0), n), min(max(high, 0), n)) for (low, high), n in ends))
