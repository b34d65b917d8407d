"""`SourceFollower`: it keeps the fields true to the time slider, and to a source layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from fastcrc.crc32 import iscsi as crc32c
from napari.layers import Image

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.model.names import LAYER_SCHEME
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.jobs import Job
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
        self._shape: tuple[int, ...] = ()
        self._has_new_data = False
        self._sliced_at: object = None
        self._digest: int | None = None
        self._own_projection: Any = None
        """The layer's projection mode, while a live preview stands in for it."""
        self._checking = scene.job(lambda problem: scene.report("layer", problem))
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
            self._checking.drop()
            for name, method in self._watchers.items():
                old.events[name].disconnect(method)
            if self._own_projection is not None:
                old.projection_mode, self._own_projection = self._own_projection, None
        self._layer = layer
        if layer is not None:
            for name, method in self._watchers.items():
                layer.events[name].connect(method)
            self._shape, self._has_new_data = finest_data(layer).shape, False
            self._sliced_at, self._digest = self._view, None
            self._check_values()
            self._share_projection()

    @property
    def _watchers(self) -> dict[str, Any]:
        own = {"data": self._on_new_data, "set_data": self._on_redrawn}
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

    def _on_new_data(self) -> None:
        self._checking.drop()
        self._digest = None
        self._note_new_data()
        self._check_values()

    def _note_new_data(self) -> None:
        self._has_new_data = True
        self._soon.start()  # later, when napari has fitted its sliders to the new data

    def _load_again(self) -> None:
        scene, layer, previewing = self._scene, self._layer, self._previewing
        # A quick preview may finish first, or a series that is playing would never show one.
        if self._loader.is_replacing or (previewing.busy and not previewing.is_slow):
            return self._soon.start()
        has_new_data, self._has_new_data = self._has_new_data, False
        if layer is not None and finest_data(layer).shape != self._shape:
            options = replace(scene.workspace.data.options, t=None)
            scene.unload()
            with self._reporting():
                self._loader.open([LAYER_SCHEME + layer.name], None, None, options, then_load=True)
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
            self._loader.report("load", str(error))

    @property
    def _view(self) -> object:
        dims = self._scene.viewer.dims
        return dims.point, dims.order, dims.ndisplay, dims.margin_left, dims.margin_right

    def _on_redrawn(self) -> None:
        """People edit an array in place and call `refresh`, which redraws the very same slice."""
        before, self._sliced_at = self._sliced_at, self._view
        if before == self._sliced_at and self._layer is not None and not self._layer.multiscale:
            self._check_values()

    def _check_values(self) -> None:
        """Load the layer again if its values differ from those of the last check."""

        def compare(digest: int) -> None:
            before, self._digest = self._digest, digest
            if before not in (None, digest):
                self._note_new_data()

        if self._layer is not None and type(array := finest_data(self._layer)) is np.ndarray:
            if self._checking.busy and self._digest is None:  # no earlier state to compare with
                self._note_new_data()
            self._checking.start(lambda progress: _digest(array, progress), compare)

    def _on_moved(self) -> None:
        scene = self._scene
        with self._reporting():
            if self._layer is not None and world_of(self._layer) != scene.fields[0].world:
                scene.calibrate()
                scene.moved.emit()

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


def _digest(array: Any, progress: Progress) -> int:
    total = 0
    for index in np.ndindex(array.shape[:-2] if array.shape[-1] > 4 else array.shape[:-3]):
        progress(0, 0, "")
        total = crc32c(np.ascontiguousarray(array[index]).view(np.uint8).data.cast("B"), total)
    return int(total)
