"""Layers that lie over the fields, in the voxels of their frame: cuts, points, lines and maps."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from napari.layers import Image, Layer, Points, Shapes, Vectors
from numpy.typing import NDArray

from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, Shape
from napari_brickpool.model.sections import MARK_RADIUS, Cutter, clipped
from napari_brickpool.model.workspace import Drawing, Stroke
from napari_brickpool.ui.scene.scene import Role, Scene, move

DrawingName = Literal["lines", "umbilicus"]
Cuts = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Vectors and their colours."""

MOST_SEGMENTS = 20_000
"""napari rebuilds their mesh on the main thread. More are thinned out, into dashes."""
CHOSEN, OTHERS = (1.0, 1.0, 1.0, 1.0), (0.0, 0.9, 1.0, 1.0)

_DRAWINGS: tuple[DrawingName, ...] = ("lines", "umbilicus")
_WIDTH_PIXELS, _REST_MS = 2, 15


@dataclass(frozen=True)
class _Overlay:
    layer: Layer
    step: int
    first: Shape


class Overlays:
    """They are known by their keys, and keep working once the dock that made them is closed."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._layers = scene, scene.viewer.layers
        self._overlays: dict[str, _Overlay] = {}
        self._cuts: dict[str, CutsLayer] = {}
        self._drawn: dict[str, tuple[Stroke, ...]] = {}
        """What the layers of the drawings hold."""
        scene.viewer.layers.events.removed.connect(self._on_removed)
        scene.workspace.events.drawings.connect(self._show_drawings, max_args=0)
        scene.shown.connect(self._show_drawings)
        scene.moved.connect(self._place_all)
        scene.unloading.connect(self._clear)
        scene.fields_changed.connect(self._follow_fields)

    def get(self, key: str) -> Any:
        """Give None if there is no such layer, or if the user has deleted it."""
        return overlay.layer if (overlay := self._overlays.get(key)) else None

    def cuts(self, name: str) -> "CutsLayer":
        if name not in self._cuts:
            self._cuts[name] = CutsLayer(self._scene, self, name)
        return self._cuts[name]

    def put(self, key: str, layer: Layer, *, step: int = 1, first: Shape = (0, 0, 0)) -> None:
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

    def remove(self, *keys: str) -> None:
        for overlay in filter(None, [self._overlays.pop(key, None) for key in keys]):
            self._layers.remove(overlay.layer)
            self._scene.restack()

    def draw(self, name: DrawingName) -> Any:
        """Select the layer of a drawing, which is made if need be."""
        if self.get(name) is None:
            self._store(name, ())
            self._show_drawings()
        self._scene.viewer.dims.ndisplay, self._layers.selection.active = 2, self.get(name)
        return self.get(name)

    def stop_drawing(self) -> None:
        for layer in filter(None, map(self.get, _DRAWINGS)):
            layer.mode = "pan_zoom"

    def _show_drawings(self) -> None:
        for name in _DRAWINGS if self._scene.fields else ():
            if (drawing := self._scene.workspace.drawing(name)) is None:
                self.remove(name)
            elif self.get(name) is None or drawing.strokes != self._drawn.get(name):
                self._drawn[name] = drawing.strokes
                layer = _layer_of(drawing, self._scene.fields[0].region)
                layer.events.data.connect(partial(self._on_drawn, name))
                self.put(name, layer)

    def _on_drawn(self, name: DrawingName, event: Any) -> None:
        if event.action not in ("added", "changed", "removed") or not self._scene.fields:
            return
        layer, world = event.source, self._scene.fields[0].world

        def stroke(kind: Any, points: NDArray[Any]) -> Stroke:
            placed = np.array([layer.data_to_world(each) for each in points])  # it may be moved
            voxels = ((placed - world.position()) / world.scale()).round(6).tolist()
            return Stroke(kind, tuple(map(tuple, voxels)))

        if name == "lines":
            self._store(name, tuple(map(stroke, layer.shape_type, layer.data)))
        else:
            self._store(name, tuple(stroke("point", each[None]) for each in layer.data))

    def _store(self, name: DrawingName, strokes: tuple[Stroke, ...]) -> None:
        workspace, self._drawn[name] = self._scene.workspace, strokes
        others = tuple(each for each in workspace.drawings if each is not workspace.drawing(name))
        own = Drawing(name, self._scene.fields[0].facts.frame, strokes)
        workspace.drawings = (*others, own)

    def _on_removed(self, event: Any) -> None:
        self._overlays = {k: o for k, o in self._overlays.items() if o.layer is not event.value}

    def _follow_fields(self) -> None:
        """A drawing whose layer the user has deleted is deleted too, unless the fields are gone."""
        if not self._scene.fields:
            return self._clear()
        workspace = self._scene.workspace
        deleted = [workspace.drawing(name) for name in _DRAWINGS if self.get(name) is None]
        workspace.drawings = tuple(each for each in workspace.drawings if each not in deleted)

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


class CutsLayer:
    """The lines along which some surfaces cross the slice on screen."""

    def __init__(self, scene: Scene, overlays: Overlays, name: str) -> None:
        self._scene, self._overlays, self._name = scene, overlays, name
        self._cutter: Cutter | None = None
        self._chosen = 0
        self._rest = scene.delay(self._compute, _REST_MS)
        self._job = scene.job(partial(scene.report, f"cuts of {name}"))
        scene.watch_view(self._refresh)

    def show(self, cutter: Cutter, chosen: int = 0) -> None:
        self._cutter, self._chosen = cutter, chosen
        if self._overlays.get(self._name) is None:
            style = {"vector_style": "line", "opacity": 1, "projection_mode": "none"}
            self._overlays.put(self._name, Vectors(name=self._name, ndim=3, **style))
        self._refresh()

    def hide(self) -> None:
        self._cutter = None
        self._job.drop()
        self._overlays.remove(self._name)
        self._scene.report(f"cuts of {self._name}", "")

    def _refresh(self) -> None:
        if self._cutter is not None:
            self._rest.start()

    def _compute(self) -> None:
        if (view := self._scene.viewport) is not None and self._cutter is not None:
            region, plane = self._scene.fields[0].region, round(view.sliders[view.axis])
            seen = view.in_view(region) if view.is_flat else None
            work = partial(_cuts, self._cutter, self._chosen, view.axis, plane, seen)
            self._job.start(work, self._draw, is_drag=True)

    def _draw(self, cuts: Cuts) -> None:
        layer, view = self._overlays.get(self._name), self._scene.viewport
        if layer is not None and view is not None:
            layer.data, colours = cuts
            if len(colours):
                layer.edge_color = colours
                layer.edge_width = _WIDTH_PIXELS * view.voxels_per_pixel


def _layer_of(drawing: Drawing, region: Region) -> Layer:
    size, strokes = max(region.shape[1:]) * MARK_RADIUS * 2, drawing.strokes
    if drawing.name == "umbilicus":
        points = np.reshape([each.points[0] for each in strokes], (-1, 3))
        return Points(points, name=drawing.name, ndim=3, size=size, face_color="lime")
    shapes = [(np.array(each.points), each.kind) for each in strokes] or None
    return Shapes(
        shapes, name=drawing.name, ndim=3, edge_color="lime", edge_width=size / 4, opacity=1
    )


def _cuts(
    cutter: Cutter, chosen: int, axis: int, plane: int, seen: Region | None, progress: Progress
) -> Cuts:
    """A line that stuck out of the region would stretch the sliders."""
    if seen is None:
        return np.empty((0, 2, 3)), np.empty((0, 4))
    segments, owners = cutter.cut(axis, plane)
    segments, is_kept = clipped(segments, seen)
    step = len(segments) // MOST_SEGMENTS + 1
    segments, owners = segments[::step], owners[is_kept][::step]
    segments[:, 1] -= segments[:, 0]
    return segments, np.where(owners[:, None] == chosen, CHOSEN, OTHERS)
