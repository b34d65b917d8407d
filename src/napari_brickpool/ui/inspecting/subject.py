"""The field and the region that the tabs are about."""

from typing import TYPE_CHECKING

from qtpy.QtCore import QSignalBlocker

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.region import AXES, Region
from napari_brickpool.sources.kinds import Kind
from napari_brickpool.ui.controls import RangeControl
from napari_brickpool.ui.inspecting.parts import narrow_choice
from napari_brickpool.ui.scene import Scene

if TYPE_CHECKING:
    from napari_brickpool.ui.loaded_field import LoadedField


class Subject:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._fields: list[LoadedField] = []
        self.field = narrow_choice()
        self.ranges = [RangeControl(name, lambda: None) for name in AXES]

    @property
    def loaded(self) -> "LoadedField":
        if not self._fields:
            raise BrickpoolError("No field is loaded. Load one in the Brick pool dock.")
        return self._fields[int(self.field.currentIndex())]

    @property
    def region(self) -> Region:
        """In the frame."""
        roi = [slice(*control.value) for control in self.ranges]
        return self.loaded.region.select(roi, "the loaded region")

    def set_region(self, region: Region) -> None:
        for control, ends in zip(self.ranges, region.ends, strict=True):
            control.set(*ends)

    def follow_scene(self) -> None:
        if (fields := list(self._scene.fields)) == self._fields:
            return
        before, self._fields = self.field.currentText(), fields
        names = [loaded.name for loaded in fields]
        scalars = [f.name for f in fields if f.field.kind is not Kind.NORMALS and not f.is_ct]
        with QSignalBlocker(self.field):
            self.field.clear()
            self.field.addItems(names)
            self.field.setCurrentText(before if before in names else [*scalars, *names, ""][0])
        for control, ends in zip(
            self.ranges, fields[0].region.ends if fields else (), strict=False
        ):
            if control.bounds != ends:
                control.reset(*ends)
