"""`CutsLayer`: some surfaces as lines on the slice, or as a mesh in 3-D."""

from functools import partial
from typing import Any, Protocol

import numpy as np
from napari.layers import Layer, Surface, Vectors
from numpy.typing import NDArray

from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region
from napari_brickpool.model.sections import Cutter, clipped, triangles
from napari_brickpool.ui.jobs import Work
from napari_brickpool.ui.scene.scene import Scene

Cuts = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Vectors and their colours."""

MOST_SEGMENTS = 20_000
"""napari rebuilds their mesh on the main thread. More are thinned out, into dashes."""
_MOST_VERTICES = 100_000
CHOSEN, OTHERS = (0.1, 0.9, 0.1, 1.0), (0.0, 0.9, 1.0, 1.0)

SURFACE = "brickpool surface"
"""The layer of cuts has the chosen surface under this key of its metadata, for napari's Save."""
_WIDTH_PIXELS, _REST_MS = 2, 15


class _Overlays(Protocol):
    """What keeps these layers in the viewer."""

    def get(self, key: str) -> Any: ...

    def put(self, key: str, layer: Layer) -> None: ...

    def remove(self, *keys: str) -> None: ...


class CutsLayer:
    """The lines along which some surfaces cross the slice on screen. In 3-D they are a mesh."""

    def __init__(self, scene: Scene, overlays: _Overlays, name: str) -> None:
        self._scene, self._overlays, self._name = scene, overlays, name
        self._cutter: Cutter | None = None
        self._chosen = self.revision = 0
        self._rest = scene.delay(self._compute, _REST_MS)
        self._job = scene.job(partial(scene.report, f"cuts of {name}"))
        self._meshing = scene.job(partial(scene.report, f"mesh of {name}"))
        self._mesh_name = f"{name} in 3-D"
        self._meshed: int | None = None
        """The revision that the mesh shows."""
        scene.looked.connect(self._refresh)

    def show(self, cutter: Cutter, chosen: int = 0) -> None:
        self._cutter, self._chosen = cutter, chosen
        self.revision += 1
        self._scene.restyled.emit()
        if self._overlays.get(self._name) is None:
            style = {"vector_style": "line", "opacity": 1, "projection_mode": "none"}
            self._overlays.put(self._name, Vectors(name=self._name, ndim=3, **style))
        self._refresh()

    def hide(self) -> None:
        self._cutter = None
        self._job.drop()
        self._overlays.remove(self._name)
        self._follow_mesh(False)
        self._scene.report(f"cuts of {self._name}", "")

    def work(self, axis: int, plane: int, seen: Region | None) -> Work[Cuts]:
        return partial(_cuts, self._cutter, self._chosen, axis, plane, seen)

    def _refresh(self) -> None:
        if self._cutter is not None:
            self._rest.start()

    def _compute(self) -> None:
        if (view := self._scene.viewport) is not None and self._cutter is not None:
            was_solid = self._meshed is not None
            self._follow_mesh(view.is_solid and self._overlays.get(self._name) is not None)
            if view.is_solid and was_solid:
                return
            region, plane = self._scene.fields[0].region, round(view.sliders[view.axis])
            seen = view.in_view(region) if view.is_flat else None
            self._job.start(self.work(view.axis, plane, seen), self._draw, is_drag=True)

    def _follow_mesh(self, is_wanted: bool) -> None:
        if self._meshed == (revision := self.revision if is_wanted else None):
            return
        self._meshed = revision
        if revision is None or self._cutter is None:
            self._meshing.drop()
            return self._overlays.remove(self._mesh_name)
        grids, region = self._cutter.grids, self._scene.fields[0].region
        self._meshing.start(lambda progress: triangles(grids, region, _MOST_VERTICES), self._mesh)

    def _mesh(self, mesh: tuple[NDArray[Any], ...]) -> None:
        vertices, faces, owners = mesh
        if not len(faces):
            return self._overlays.remove(self._mesh_name)
        colours = np.where(owners[:, None] == self._chosen, CHOSEN, OTHERS)
        layer = Surface((vertices, faces), name=self._mesh_name, vertex_colors=colours)
        self._overlays.put(self._mesh_name, layer)

    def _draw(self, cuts: Cuts) -> None:
        layer, view = self._overlays.get(self._name), self._scene.viewport
        if layer is not None and view is not None:
            layer.data, colours = cuts
            if len(colours):
                layer.edge_color = colours
                layer.edge_width = _WIDTH_PIXELS * view.voxels_per_pixel


def _cuts(
    cutter: Cutter | None,
    chosen: int,
    axis: int,
    plane: int,
    seen: Region | None,
    progress: Progress,
) -> Cuts:
    """A line that stuck out of the region would stretch the sliders."""
    if cutter is None or seen is None:
        return np.empty((0, 2, 3)), np.empty((0, 4))
    segments, owners = cutter.cut(axis, plane)
    segments, is_kept = clipped(segments, seen)
    step = len(segments) // MOST_SEGMENTS + 1
    segments, owners = segments[::step], owners[is_kept][::step]
    segments[:, 1] -= segments[:, 0]
    return segments, np.where(owners[:, None] == chosen, CHOSEN, OTHERS)
