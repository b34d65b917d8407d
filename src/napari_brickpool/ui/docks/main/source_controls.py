"""The choice of an open layer as the source, and the tick boxes for how a source is read."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QWidget

from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.names import LAYER_SCHEME
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.scene.source_layer import can_be_source
from napari_brickpool.ui.widgets.kit import Choice, button, column, follow, line

LIVE_STATISTICS = ("max", "mean", "sum", "stdev")
_NO_LAYER = "Choose an open image…"


class LayerChoice(QWidget):
    """It shows only while the viewer has an image that could be loaded."""

    def __init__(
        self,
        scene: Scene,
        loader: Loader,
        load: Callable[[str], None],
        preview: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._scene, self._loader = scene, loader
        self.choice = Choice(tip="Compute previews of one of the viewer's own image layers")
        self.choice.activated.connect(
            lambda: load(self.choice.value) if self.choice.value else self._show()
        )
        tip = "Show the {} of the selected layer, over the planes around the slider"
        self.buttons = {
            name: button(name, partial(preview, name), tip.format(name)) for name in LIVE_STATISTICS
        }
        column(line("Layer", self.choice), line("Live", *self.buttons.values()), into=self)
        for signal in (scene.layers_changed, loader.changed):
            follow(self, signal, self._show)
        self._show()

    def _show(self) -> None:
        names = [layer.name for layer in self._scene.viewer.layers if can_be_source(layer)]
        chosen = self._loader.planner.layer
        entries = {_NO_LAYER: ""} | {name: LAYER_SCHEME + name for name in names}
        self.choice.offer(entries, "" if chosen is None else LAYER_SCHEME + chosen.name)
        self.setHidden(not names)


class ReadingOptions(QWidget):
    """Each box shows only for a source that it applies to."""

    def __init__(self, scene: Scene, loader: Loader) -> None:
        super().__init__()
        self._workspace, self._loader = scene.workspace, loader
        self.zero = QCheckBox(toolTip="Leave such voxels out of every statistic, and hide them")
        self.rounds = QCheckBox("Round to float32", toolTip="For values that no pool holds exactly")
        self.zero.toggled.connect(lambda is_on: loader.read_as(no_data=0 if is_on else None))
        self.rounds.toggled.connect(lambda is_on: loader.read_as(rounds=is_on))
        column(line(self.zero, self.rounds), into=self)
        follow(self, loader.changed, self._show)
        self._show()

    def _show(self) -> None:
        draft, chosen = self._workspace.draft, self._loader.planner.selection.chosen
        images = [f for f in self._loader.planner.found if chosen.get(f.id) is Kind.SCALAR]
        own = next((each.no_data for each in images if not each.is_ct), None)
        number = own if draft.no_data == "auto" else draft.no_data
        self.zero.setText(f"{number or 0:g} is no data")
        for box, is_on, applies in (
            (self.zero, number is not None, any(not each.is_ct for each in images)),
            (self.rounds, draft.rounds, any(each.may_round for each in images)),
        ):
            with QSignalBlocker(box):
                box.setChecked(is_on)
            box.setHidden(not applies)
        self.setHidden(self.zero.isHidden() and self.rounds.isHidden())
