"""`Subject`: the field and the region that the tabs of the Inspect dock are about."""

from functools import partial

from napari_brickpool.core.region import AXES, Region, Span
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.shared import FieldPicker, scene_problems
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.widgets.kit import follow
from napari_brickpool.ui.widgets.range_control import RangeControl


class Subject:
    def __init__(self, controllers: Controllers) -> None:
        self.controllers, self.scene = controllers, controllers.scene
        self.problems = scene_problems(self.scene)
        self.field = FieldPicker(self.scene, "inspecting")
        self.ranges = [RangeControl(AXES[axis], partial(self._edit, axis)) for axis in range(3)]
        for signal in (self.scene.changed, self.scene.workspace.events.inspecting):
            follow(self.field, signal, self._show)
        self._show()

    @property
    def loaded(self) -> LoadedField:
        return self.field.loaded

    @property
    def region(self) -> Region:
        """It counts the voxels of the frame."""
        return self.loaded.region.select(
            [slice(*span) for span in self._spans], "the loaded region"
        )

    def set_ranges(self, spans: list[Span] | None) -> None:
        self.scene.workspace.edit("inspecting", ranges=spans and tuple(spans))

    @property
    def _spans(self) -> list[Span]:
        return list(self.scene.workspace.inspecting.ranges or self.loaded.region.ends)

    def _edit(self, axis: int, span: Span) -> None:
        self.set_ranges([span if each == axis else old for each, old in enumerate(self._spans)])

    def _show(self) -> None:
        for axis, control in enumerate(self.ranges if self.scene.fields else ()):
            control.caption.value = self.scene.axis_names[axis]
            control.show_span(self._spans[axis], self.loaded.region.ends[axis])
