"""`ViewMirror`: napari owns the sliders, camera and layers, and this ties them to the workspace."""

from dataclasses import replace
from textwrap import shorten
from typing import Any

import numpy as np
from napari.layers import Image, Layer
from napari.utils.colormaps import ALL_COLORMAPS, Colormap
from psygnal import Signal

from napari_brickpool.core.region import other_axes, triple
from napari_brickpool.model.workspace import LayerStyle, View
from napari_brickpool.ui.scene.lazy_view import field_of
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.scene.viewport import Viewport

_POLL_MS = 50


class ViewMirror:
    """Setting `workspace.view` moves the viewer at once. The other way waits for `capture`.

    A step of the slider thereby costs nothing more.
    """

    outdated = Signal()
    """The viewer has changed since the last capture."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._viewer, self._workspace = scene, scene.viewer, scene.workspace
        self._captured: View | None = None
        self._restored: View | None = None
        self._awaited: dict[str, LayerStyle] = {}
        """The styles of layers that are still being computed, such as previews."""
        self._unwanted: list[Layer] = []
        """Slices that the user had removed. They keep their field until its previews are there."""
        self._holds_camera = False
        """Each layer that arrives moves the camera. That is undone until the user takes over."""
        self._arrival = scene.delay(self._dress_arrivals, 0)
        self._patience = scene.delay(self._finish, _POLL_MS)
        viewer = scene.viewer
        scene.workspace.events.view.connect(self._apply, max_args=0)
        scene.unloading.connect(self._forget)
        scene.looked.connect(self._announce)
        scene.restyled.connect(self._announce)
        viewer.layers.events.inserted.connect(self._on_inserted)
        changes = viewer.layers.events
        for event in (changes.removed, changes.reordered, viewer.canvas.grid.events.enabled):
            event.connect(self._announce)
        for callbacks in (viewer.mouse_drag_callbacks, viewer.mouse_wheel_callbacks):
            callbacks.append(self._release_camera)

    def capture(self) -> None:
        """Write the viewer's present state into the workspace."""
        if not (scene := self._scene).fields:
            return
        dims, camera, view = self._viewer.dims, self._viewer.scene.camera, self._viewport
        roll, pitch, yaw = map(float, camera.angles)
        if dims.ndim >= 3:
            order = triple(axis - (dims.ndim - 3) for axis in dims.order if axis >= dims.ndim - 3)
            sliders = View(view.sliders, view.centre, 1, order, margins=view.margins)
        else:  # only previews are left, and they were made where the sliders last stood
            last = self._workspace.view or View(view.centre, view.centre, 1)
            sliders = replace(last, order=(scene.axis, *other_axes(scene.axis)))
        # A field that has only copies left, as after Split RGB, comes back as its plain layer.
        shown = (pixels.key for _, pixels in scene.lazy_layers if pixels.shows_values)
        styles = {key: LayerStyle(key) for key in shown if key not in self._layers}
        styles |= {key: _style_of(key, layer) for key, layer in self._layers.items()}
        self._captured = replace(
            sliders,
            centre=view.centre,
            pixels_per_voxel=1 / view.voxels_per_pixel,
            angles=(roll, pitch, yaw) if dims.ndisplay == 3 else None,
            is_grid=self._viewer.canvas.grid.enabled,
            orientation=tuple(each.value for each in camera.orientation),
            layers=tuple((styles | self._awaited).values()),
        )
        self._workspace.view = self._captured

    @property
    def _viewport(self) -> Viewport:
        return Viewport(self._viewer, self._scene.fields[0].world, self._scene.axis)

    @property
    def _layers(self) -> dict[str, Layer]:
        roles = ((self._scene.roles.get(layer), layer) for layer in self._viewer.layers)
        return {role.key: layer for role, layer in roles if role and role.key}

    def _announce(self) -> None:
        self.outdated.emit()

    def _apply(self) -> None:
        saved, scene, dims = self._workspace.view, self._scene, self._viewer.dims
        if saved is None or saved is self._captured or scene.viewport is None:
            return
        self._restored, self._awaited, self._holds_camera = saved, saved.styles, True
        dims.order = (*range(dims.ndim - 3), *(dims.ndim - 3 + axis for axis in saved.order))
        dims.ndisplay = 2 if saved.angles is None else 3
        self._viewer.scene.camera.orientation = saved.orientation
        with scene.editing():  # so that a thickness starts no preview
            scene.viewport.place(saved.position)
            scene.viewport.set_margins(*saved.margins)
        for key, layer in self._layers.items():
            if key not in saved.styles and field_of(layer):
                layer.visible = False
                self._unwanted.append(layer)
        self._arrival.start()
        self._patience.start()

    def _dress_arrivals(self) -> None:
        layers = self._layers
        if (saved := self._restored) is None or not (arrived := self._awaited.keys() & {*layers}):
            return
        for key in arrived:
            try:
                _dress(layers[key], self._awaited.pop(key))
            except (KeyError, ValueError) as error:
                cause = shorten(str(error), 100, placeholder="…")
                problem = f"The saved look of {key} cannot be used: {cause}"
                self._scene.report("style", problem)
        ordered = [layers[key] for key in saved.styles if key in layers]
        places = sorted(map(self._viewer.layers.index, ordered))
        for place, layer in zip(places, ordered, strict=True):
            self._viewer.layers.move(self._viewer.layers.index(layer), place)
        self._aim(saved)

    def _finish(self) -> None:
        """End the restoring once all saved layers are there, or once no more of them can come."""
        scene, layers = self._scene, self._viewer.layers
        if (saved := self._restored) is None:
            return
        if self._awaited and scene.busy:
            return self._patience.start()
        unwanted, self._unwanted = {*self._unwanted} & {*layers}, []
        is_replaced = bool(saved.styles.keys() & self._layers.keys())
        for layer in unwanted:
            layer.visible = True
            if is_replaced:  # or else nothing would be left to see
                layers.remove(layer)
        if not scene.other_layers and not self._awaited:
            self._viewer.canvas.grid.enabled = saved.is_grid
        self._aim(saved)
        self._holds_camera = False

    def _aim(self, saved: View) -> None:
        self._scene.grid.arrange()
        if self._holds_camera and self._scene.fields:
            self._viewport.aim(saved.centre, saved.pixels_per_voxel, saved.angles)

    def _on_inserted(self, event: Any) -> None:
        if self._awaited:
            self._arrival.start()  # later, when whoever adds it has dressed it
        self._announce()

    def _release_camera(self, viewer: object, event: object) -> None:
        self._holds_camera = False

    def _forget(self) -> None:
        self._restored, self._awaited, self._unwanted = None, {}, []
        self._scene.report("style", "")


def _style_of(key: str, layer: Layer) -> LayerStyle:
    common = key, bool(layer.visible), float(layer.opacity), str(layer.blending)
    if not isinstance(layer, Image):
        return LayerStyle(*common)
    low, high = map(float, layer.contrast_limits)
    colormap, drawn = layer.colormap, (str(layer.interpolation2d), str(layer.rendering))
    style = LayerStyle(*common, colormap.name, (low, high), float(layer.gamma), *drawn)
    style = replace(style, threshold=float(layer.iso_threshold))
    if colormap.name in ALL_COLORMAPS:
        return style
    colours = tuple(map(tuple, colormap.colors.tolist()))
    return replace(style, colours=colours, controls=tuple(colormap.controls.tolist()))


def _dress(layer: Layer, style: LayerStyle) -> None:
    layer.visible, layer.opacity, layer.blending = style.visible, style.opacity, style.blending
    if isinstance(layer, Image):
        layer.contrast_limits = style.contrast_limits or layer.contrast_limits
        layer.gamma = style.gamma
        if style.threshold is not None:
            layer.iso_threshold = style.threshold
        layer.interpolation2d, layer.rendering = style.interpolation, style.rendering
        if style.colours:
            steps = "zero" if len(style.controls) > len(style.colours) else "linear"
            own = {"name": style.colormap, "controls": style.controls, "interpolation": steps}
            layer.colormap = Colormap(np.array(style.colours), **own)
        else:
            layer.colormap = style.colormap or layer.colormap
