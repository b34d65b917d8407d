"""The field and the region that the tabs are about."""

from napari_brickpool.core.region import AXES, Region
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.widgets.controls import RangeControl
from napari_brickpool.ui.widgets.field_choice import FieldChoice


class Subject(FieldChoice):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.ranges = [RangeControl(name, lambda: None) for name in AXES]

    @property
    def region(self) -> Region:
        """In the frame."""
        roi = [slice(*control.value) for control in self.ranges]
        return self.loaded.region.select(roi, "the loaded region")

    def set_region(self, region: Region) -> None:
        for control, ends in zip(self.ranges, region.ends, strict=True):
            control.set(*ends)

    def follow_scene(self) -> None:
        super().follow_scene()
        loaded_ends = self._fields[0].region.ends if self._fields else ()
        for control, ends in zip(self.ranges, loaded_ends, strict=False):
            if control.bounds != ends:
                control.reset(*ends)
