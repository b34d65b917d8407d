"""A choice among the loaded fields."""

from typing import TYPE_CHECKING

from qtpy.QtCore import QSignalBlocker

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.widgets.layout import narrow_choice

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

NO_FIELD = "No field is loaded. Load one in the Brick pool dock."


class FieldChoice:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._fields: list[LoadedField] = []
        self.field = narrow_choice()

    @property
    def loaded(self) -> "LoadedField":
        if not self._fields:
            raise BrickpoolError(NO_FIELD)
        return self._fields[int(self.field.currentIndex())]

    def follow_scene(self) -> None:
        if (fields := list(self.scene.fields)) == self._fields:
            return
        before, self._fields = self.field.currentText(), fields
        names = [loaded.name for loaded in fields]
        scalars = [f.name for f in fields if f.field.kind is not Kind.NORMALS and not f.is_ct]
        with QSignalBlocker(self.field):
            self.field.clear()
            self.field.addItems(names)
            self.field.setCurrentText(before if before in names else [*scalars, *names, ""][0])
