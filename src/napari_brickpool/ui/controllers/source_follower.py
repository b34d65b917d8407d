"""`SourceFollower`: it keeps the fields true to the time slider, and to a source layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from napari.layers import Image

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.names import LAYER_SCHEME
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.jobs import Job
from napari_brickpool.ui.napari_internals import watch_refresh
from napari_brickpool.ui.scene.lazy_view import finest_data
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.scene.source_layer import time_on_slider, world_of

_PLACING_EVENTS = ("scale", "translate", "units", "affine", "rotate", "shear")
_LEFT_TO_US = "none"
_RETRY_MS = 5


class SourceFollower:
    def __init__(self, scene: Scene, loader: Loader, previewing: Job) -> None:
        self._scene, self._loader, self._previewing = scene, loader, previewing
        self._layer: Image | None = None
        self._loaded_as: object = None
        self._has_new_data = False
        self._own_projection: Any = None
        """The layer's projection mode, while a live preview stands in for it."""
        self._soon = scene.delay(self._load_again, _RETRY_MS)
        scene.fields_changed.connect(self._follow_fields)
        scene.shown.connect(self._on_shown)
        scene.slid.connect(self._follow_slider)
        # Before the previewer sets a thickness, which napari would project at once.
        scene.workspace.events.preview.connect(self._share_projection, max_args=0, priority=1)

    def _on_shown(self) -> None:
        self._follow_fields()
        self._follow_slider()

    def _follow_fields(self) -> None:
        if (layer := self._scene.source_layer) is self._layer:
            return
        if (old := self._layer) is not None:
            self._layer = None
            watch_refresh(old, None)
            for name, method in self._watchers.items():
                old.events[name].disconnect(method)
            if self._own_projection is not None:
                old.projection_mode, self._own_projection = self._own_projection, None
        self._layer = layer
        if layer is not None:
            for name, method in self._watchers.items():
                layer.events[name].connect(method)
            watch_refresh(layer, self._note_new_data)  # people edit an array in place
            self._loaded_as, self._has_new_data = _identity(layer), False
            self._share_projection()

    @property
    def _watchers(self) -> dict[str, Any]:
        own = dict.fromkeys(("data", "name", "axis_labels"), self._note_new_data)
        own |= {"projection_mode": self._on_projection_chosen}
        return own | dict.fromkeys(_PLACING_EVENTS, self._on_moved)

    @property
    def _t(self) -> int | None:
        """The time point on the slider."""
        scene = self._scene
        series = (each for each in scene.fields if each.facts.times > 1)
        layer = next((layer for each in series for layer in scene.layers_of(each)), None)
        return scene.workspace.data.t if layer is None else time_on_slider(scene.viewer, layer)

    def _follow_slider(self) -> None:
        if self._t != self._scene.workspace.data.t:
            self._soon.start()

    def _note_new_data(self) -> None:
        self._has_new_data = True
        self._soon.start()  # later, when napari has fitted its sliders to the new data

    def _load_again(self) -> None:
        scene, layer, previewing = self._scene, self._layer, self._previewing
        # A quick preview may finish first, or a series that is playing would never show one.
        if self._loader.is_replacing or (previewing.busy and not previewing.is_slow):
            return self._soon.start()
        has_new_data, self._has_new_data = self._has_new_data, False
        if layer is not None and _identity(layer) != self._loaded_as:
            data = scene.workspace.data
            is_alike = data.ranges and data.shape == tuple(layer.level_shapes[0][-3:])
            roi = tuple(slice(*each) for each in data.ranges or ()) if is_alike else None
            source, options = LAYER_SCHEME + layer.name, replace(data.options, t=None)
            scene.unload()
            with self._reporting():
                self._loader.open([source], roi, None, options, then_load=True)
        elif scene.fields and (has_new_data or self._t != scene.workspace.data.t):
            previewing.drop()
            with self._reporting():
                self._loader.reload(self._t)
            self._soon.start()  # the slider may come back meanwhile

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Previews that no longer match their source must go."""
        try:
            yield
        except BrickpoolError as error:
            self._scene.unload()
            self._loader.planner.report("load", str(error))

    def _on_moved(self) -> None:
        scene = self._scene
        with self._reporting():
            if self._layer is not None and world_of(self._layer) != scene.fields[0].world:
                scene.calibrate()
                scene.place_layers()
                scene.moved.emit()
                scene.announce()

    def _share_projection(self) -> None:
        """Turn napari's own thick slice off under a live preview. It would take far longer."""
        if (layer := self._layer) is None:
            return
        if self._scene.workspace.preview.is_live:
            self._own_projection = self._own_projection or layer.projection_mode
            layer.projection_mode = _LEFT_TO_US
        elif (own := self._own_projection) is not None:
            self._own_projection = None
            layer.projection_mode = own

    def _on_projection_chosen(self) -> None:
        if self._layer is not None and self._own_projection is not None:
            if (mode := str(self._layer.projection_mode)) in STATISTICS:
                self._own_projection = self._layer.projection_mode
                self._scene.workspace.edit("preview", statistics=(mode,))
            self._share_projection()


def _identity(layer: Image) -> object:
    """Give what the loader learns of a layer when it opens it. A change needs a new opening."""
    array = finest_data(layer)
    return layer.name, array.shape, array.dtype, layer.axis_labels
