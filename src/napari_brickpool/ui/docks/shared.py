"""The parts that several docks share: the box of problems, and the choice of a field."""

from qtpy.QtWidgets import QWidget

from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.widgets.kit import (
    Choice,
    ProblemBox,
    follow,
    line,
    note,
)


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

    def __init__(self, scene: Scene, part: str, tip: str) -> None:
        super().__init__(tip=tip)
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


class RegionNote(QWidget):
    """It names the region, which is set in the Brick pool dock."""

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self._scene, self.label = scene, note()
        self.label.setToolTip("Change it under Region, in the Brick pool tab")
        line("Region", self.label, into=self)
        for signal in (
            scene.changed,
            scene.workspace.events.region,
            scene.workspace.events.display,
        ):
            follow(self, signal, self._show)
        self._show()

    def _show(self) -> None:
        scene = self._scene
        self.label.setText(
            scene.frame.ranges(scene.region, scene.axis_names) if scene.fields else ""
        )
