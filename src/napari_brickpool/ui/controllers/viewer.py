"""`Controllers`: all that the plugin keeps for one viewer. It outlives the docks."""

from weakref import WeakValueDictionary

from napari.components import ViewerModel

from napari_brickpool.engine.choosing import disconnect_unused
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.engine.protocol import Engine
from napari_brickpool.model.workspace import Workspace
from napari_brickpool.ui.controllers.comparer import Comparer
from napari_brickpool.ui.controllers.estimator import Estimator
from napari_brickpool.ui.controllers.field_layers import Recalibrator, Redrawer
from napari_brickpool.ui.controllers.keeper import Keeper
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.controllers.mark_layers import MarkLayers
from napari_brickpool.ui.controllers.marker import Marker
from napari_brickpool.ui.controllers.navigator import Navigator
from napari_brickpool.ui.controllers.planner import forget
from napari_brickpool.ui.controllers.previewer import Previewer
from napari_brickpool.ui.controllers.ray_caster import RayCaster
from napari_brickpool.ui.controllers.source_follower import SourceFollower
from napari_brickpool.ui.controllers.tracer import Tracer
from napari_brickpool.ui.controllers.view_mirror import ViewMirror
from napari_brickpool.ui.layers.extras import ExtraLayers
from napari_brickpool.ui.layers.kept_sections import KeptSections
from napari_brickpool.ui.layers.overlays import Overlays
from napari_brickpool.ui.layers.projections import ProjectionLayers
from napari_brickpool.ui.napari_internals import is_closed, main_area
from napari_brickpool.ui.scene.scene import Scene

_BY_VIEWER: "WeakValueDictionary[int, Controllers]" = WeakValueDictionary()


class Controllers:
    def __init__(self, viewer: ViewerModel, engine: Engine) -> None:
        self.workspace = Workspace()
        self.scene = scene = Scene(viewer, engine, self.workspace)
        self.redrawer, self.recalibrator = Redrawer(scene), Recalibrator(scene)
        self.overlays, self.extras = Overlays(scene), ExtraLayers(scene)
        self.projections, self.previewer = ProjectionLayers(scene), Previewer(scene)
        self.kept_sections, self.loader = KeptSections(scene), Loader(scene)
        self.follower = SourceFollower(scene, self.loader, self.previewer.job)
        self.navigator, self.comparer = Navigator(scene), Comparer(scene)
        self.estimator = Estimator(scene)
        self.tracer = Tracer(scene, self.overlays, self.estimator)
        self.caster = RayCaster(scene, self.navigator, self.tracer)
        self.marker = Marker(scene)
        self.mark_layers = MarkLayers(scene, self.overlays, self.marker)
        self.keeper = Keeper(scene, self.loader, ViewMirror(scene), self.marker)
        # Signals hold methods weakly. This closure makes the viewer keep its controllers.
        viewer.layers.events.removed.connect(lambda event: self)
        if hasattr(viewer, "window"):
            main_area(viewer)[0].destroyed.connect(self._disconnect)
            scene.fields_changed.connect(self._disconnect)  # they go a moment after the window

    def _disconnect(self) -> None:
        """A server that was started for this window ends with it."""
        if is_closed(self.scene.viewer):
            forget(self.loader.planner.engine, self.loader.planner.found)
            disconnect_unused()

    @property
    def busy(self) -> bool:
        """Whether any work is under way or waiting, in any dock."""
        return self.scene.busy or self.redrawer.busy


def all_controllers() -> list[Controllers]:
    return list(_BY_VIEWER.values())


def controllers_of(viewer: ViewerModel) -> Controllers:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari's proxy would wrap our objects too
    if (known := _BY_VIEWER.get(id(viewer))) is None:
        known = _BY_VIEWER[id(viewer)] = Controllers(viewer, LocalEngine())
    return known
