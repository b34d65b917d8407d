"""Layers that lie over the fields, in the voxels of their frame: cuts, points, lines and maps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Image, Layer, Shapes

from napari_brickpool.core.region import Region
from napari_brickpool.model.sections import MARK_RADIUS
from napari_brickpool.model.workspace import Drawing, Stroke
from napari_brickpool.ui.layers.cuts import CutsLayer
from napari_brickpool.ui.scene.grid import Role
from napari_brickpool.ui.scene.scene import Scene, move

LINES = "lines"


@dataclass(frozen=True)
class _Overlay:
    layer: Layer
    step: Any
    first: Any


class Overlays:
    """They are known by their keys, and keep working once the dock that made them is closed."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._layers = scene, scene.viewer.layers
        self._overlays: dict[str, _Overlay] = {}
        self._cuts: dict[str, CutsLayer] = {}
        self._drawn: tuple[Stroke, ...] = ()
        """What the layer of lines holds."""
        scene.viewer.layers.events.removed.connect(self._on_removed)
        scene.workspace.events.drawings.connect(self._show_drawings, max_args=0)
        scene.shown.connect(self._show_drawings)
        scene.moved.connect(self._place_all)
        scene.unloading.connect(self._clear)
        scene.fields_changed.connect(self._follow_fields)

    def get(self, key: str) -> Any:
        """Give None if there is no such layer, or if the user has deleted it."""
        return overlay.layer if (overlay := self._overlays.get(key)) else None

    def cuts(self, name: str) -> CutsLayer:
        if name not in self._cuts:
            self._cuts[name] = CutsLayer(self._scene, self, name)
        return self._cuts[name]

    def cuts_of(self, layer: Layer) -> CutsLayer | None:
        return next((own for name, own in self._cuts.items() if self.get(name) is layer), None)

    def put(self, key: str, layer: Layer, *, step: Any = 1, first: Any = (0, 0, 0)) -> None:
        """Add a layer whose index i is the voxel `first` + i x `step`."""
        scene, layers, active = self._scene, self._layers, self._layers.selection.active
        self.remove(key)
        self._overlays[key] = overlay = _Overlay(layer, step, first)
        self._place(overlay)
        # A map is not saved in a workspace, and goes under the lines and points.
        is_map = isinstance(layer, Image)
        scene.roles[layer] = Role(None if is_map else layer.name, is_overlay=True)
        layers.append(layer)
        if is_map:
            lowest = min(layers.index(each.layer) for each in self._overlays.values())
            layers.move(layers.index(layer), lowest)
        if active in layers:  # the user may be in the middle of drawing in it
            layers.selection.active = active
        scene.restack()

    def move(self, key: str, *, step: Any, first: Any) -> None:
        old = self._overlays[key]
        if not (np.array_equal(old.step, step) and np.array_equal(old.first, first)):
            self._overlays[key] = overlay = _Overlay(old.layer, step, first)
            self._place(overlay)

    def remove(self, *keys: str) -> None:
        for overlay in filter(None, [self._overlays.pop(key, None) for key in keys]):
            self._layers.remove(overlay.layer)
            self._scene.restack()

    def draw_lines(self) -> Any:
        """Select the layer of lines, which is made if need be."""
        if self.get(LINES) is None:
            self._store(())
            self._show_drawings()
        self._scene.viewer.dims.ndisplay, self._layers.selection.active = 2, self.get(LINES)
        return self.get(LINES)

    def stop_drawing(self) -> None:
        for overlay in self._overlays.values():
            overlay.layer.mode = "pan_zoom"

    def _show_drawings(self) -> None:
        if not self._scene.fields:
            return
        if (drawing := self._scene.workspace.drawing) is None:
            self.remove(LINES)
        elif self.get(LINES) is None or drawing.strokes != self._drawn:
            self._drawn = drawing.strokes
            layer = _layer_of(drawing, self._scene.fields[0].region)
            layer.events.data.connect(self._on_drawn)
            self.put(LINES, layer)

    def _on_drawn(self, event: Any) -> None:
        if event.action in ("added", "changed", "removed") and self._scene.fields:
            layer = event.source
            voxels = (
                tuple(map(tuple, self._scene.voxels_of(layer, own).tolist())) for own in layer.data
            )
            self._store(tuple(map(Stroke, layer.shape_type, voxels)))

    def _store(self, strokes: tuple[Stroke, ...]) -> None:
        workspace, self._drawn = self._scene.workspace, strokes
        others = tuple(each for each in workspace.drawings if each is not workspace.drawing)
        workspace.drawings = (*others, Drawing(self._scene.fields[0].facts.frame, strokes))

    def _on_removed(self, event: Any) -> None:
        self._overlays = {k: o for k, o in self._overlays.items() if o.layer is not event.value}

    def _follow_fields(self) -> None:
        """A drawing whose layer the user has deleted is deleted too, unless the fields are gone."""
        if not self._scene.fields:
            return self._clear()
        workspace = self._scene.workspace
        if self.get(LINES) is None:
            workspace.drawings = tuple(d for d in workspace.drawings if d is not workspace.drawing)

    def _clear(self) -> None:
        """A drawing that stayed in the viewer would set the next load's layout and sliders."""
        for cuts in self._cuts.values():
            cuts.hide()
        self.remove(*self._overlays)

    def _place_all(self) -> None:
        for overlay in self._overlays.values():
            self._place(overlay)

    def _place(self, overlay: _Overlay) -> None:
        world = self._scene.fields[0].world
        scale = np.multiply(world.scale(), overlay.step)
        move(overlay.layer, world.layer_units, scale, world.position(overlay.first))
        overlay.layer.axis_labels = tuple(self._scene.axis_names)


def _layer_of(drawing: Drawing, region: Region) -> Layer:
    width = max(region.shape[1:]) * MARK_RADIUS / 2
    shapes = [(np.array(each.points), each.kind) for each in drawing.strokes] or None
    return Shapes(shapes, name=LINES, ndim=3, edge_color="lime", edge_width=width, opacity=1)
