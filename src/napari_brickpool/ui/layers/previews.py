"""Previews as 2-D layers, updated in place."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Image

from napari_brickpool.core.region import Shape, other_axes
from napari_brickpool.model.positions import POOL_VOXELS, in_frame
from napari_brickpool.model.queries.viewing import Previewed
from napari_brickpool.model.results import RECORD, Limits, Picture
from napari_brickpool.ui.napari_internals import one_thumbnail, replace_pixels
from napari_brickpool.ui.scene.grid import Role
from napari_brickpool.ui.scene.loaded_field import LoadedField, twin_of
from napari_brickpool.ui.scene.scene import Scene, move

_SWAP_AXES = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])


@dataclass
class _Shown:
    layer: Image
    title: str = ""
    subject: object = None
    """Title, axis and unit. While they stay, so do the user's own colours and contrast."""
    fitted: Limits | None = None
    picture: Picture | None = None
    start: Shape = (0, 0, 0)
    """Where its region begins, in the field's own voxels."""


class PreviewLayers:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._viewer, self._grid = scene, scene.viewer, scene.grid
        self._shown: dict[tuple[LoadedField, int], _Shown] = {}
        self._axis = 0
        self.dismissed: set[str] = set()
        """The keys of layers that the user removed. They stay away until this is cleared."""
        scene.viewer.layers.events.removed.connect(self._on_removed)
        scene.moved.connect(self._place_all)
        scene.unloading.connect(self.clear)

    @property
    def all(self) -> list[Image]:
        return [shown.layer for shown in self._shown.values()]

    def show(self, result: Previewed) -> None:
        before, self._axis = (len(self._shown), self._axis), result.axis
        fields = {f.id: f for f in self._scene.fields}
        options = [p.request.options for p in result.previews]
        wanted = {
            (loaded, index): picture
            for each in result.previews
            if (loaded := fields.get(each.request.field.id))
            for index, picture in enumerate(each.pictures)
            if _key(picture, loaded) not in self.dismissed
        }
        starts = {p.request.field.id: p.request.region.start for p in result.previews}
        for (loaded, index), picture in list(wanted.items()):
            twin = wanted.get((twin_of(loaded, self._scene.fields) or loaded, index), picture)
            wanted[loaded, index] = replace(picture, contrast=picture.contrast | twin.contrast)
        for key, shown in list(self._shown.items()):
            # A layer cannot change between RGBA and values.
            if key not in wanted or shown.layer.rgb != (wanted[key].colormap is None):
                self._viewer.layers.remove(self._shown.pop(key).layer)
        has_offset = options[0].offset is not None
        is_compared = has_offset or any(len(each.statistics) > 1 for each in options)
        is_switched = self._grid.insist(is_compared)
        for position, (key, picture) in enumerate(wanted.items()):
            name, start = self._name(picture, result, key[0]), starts[key[0].id]
            if key not in self._shown:
                later = [self._shown[k].layer for k in list(wanted)[position:] if k in self._shown]
                self._shown[key] = _Shown(self._add(key[0], picture, name, start, later))
            with one_thumbnail(self._shown[key].layer):
                self._update(self._shown[key], key[0], picture, name, start)
            if is_switched:
                self._shown[key].layer.opacity = 1
                self._grid.dress(self._shown[key].layer, covers_another=position > 0)
        self.orient()
        self._grid.left_halves = [
            self._shown[key].layer
            for key, picture in wanted.items()
            if has_offset and "offset" not in picture.record
        ]
        if is_switched or (len(self._shown), self._axis) != before:
            self._grid.arrange()

    def rename(self, result: Previewed) -> None:
        for (loaded, _), shown in self._shown.items():
            if shown.picture is not None:
                shown.layer.name = self._name(shown.picture, result, loaded)

    def subject_of(self, layer: Image) -> tuple[LoadedField, Picture] | None:
        """Say what a layer shows, if it is one of the previews."""
        found = (
            (key[0], s.picture) for key, s in self._shown.items() if s.layer is layer and s.picture
        )
        return next(found, None)

    def layers_of(self, loaded: LoadedField) -> dict[str, Image]:
        """Give a field's preview layers by the titles of their pictures."""
        return {shown.title: shown.layer for key, shown in self._shown.items() if key[0] is loaded}

    def orient(self) -> None:
        """Keep previews lined up with the slices, whichever way the viewer's axes are turned."""
        dims = self._viewer.dims
        if dims.ndim < 3 or not self._shown:
            return
        # napari always lays a 2-D layer out by the order of the world's last two axes.
        place = {axis: dims.order.index(dims.ndim - 3 + axis) for axis in range(3)}
        rows, columns = other_axes(self._axis)
        is_swapped = (place[rows] < place[columns]) != (place[1] < place[2])
        affine = _SWAP_AXES if is_swapped else np.eye(3)
        for layer in self.all:
            if not np.array_equal(layer.affine.affine_matrix, affine):
                layer.affine = affine
        # For the same reason a preview along y or x would stretch that axis's slider.
        others = [layer for layer in self._viewer.layers if layer not in self.all]
        if self._axis and any(layer.ndim >= 3 for layer in others):
            extent = self._viewer.layers.get_extent(others)
            axis = self._axis - 3
            dims.set_range(dims.ndim + axis, (*extent.world[:, axis], extent.step[axis]))

    def _place_all(self) -> None:
        for (loaded, _), shown in self._shown.items():
            self._place(shown, loaded)
        self.orient()

    def _on_removed(self, event: Any) -> None:
        for key in [key for key, shown in self._shown.items() if shown.layer is event.value]:
            del self._shown[key]
            self.dismissed.add(self._scene.roles[event.value].key or "")

    def clear(self) -> None:
        layers, self._shown = self.all, {}
        self.dismissed.clear()
        for layer in layers:
            self._viewer.layers.remove(layer)
        self._grid.left_halves = []
        self._grid.insist(False)
        self._grid.arrange()

    def _add(
        self, loaded: LoadedField, picture: Picture, name: str, start: Shape, later: list[Image]
    ) -> Image:
        layers = self._viewer.layers
        is_rgba = picture.colormap is None
        layer = Image(
            picture.pixels,
            name=name,
            rgb=is_rgba,
            contrast_limits=picture.contrast.limits,
            **self._placing(loaded, start),
        )
        if str(picture.colormap).startswith("#") and not self._viewer.canvas.grid.enabled:
            is_first = all(each is not loaded for each, _ in self._shown)
            layer.blending = "translucent" if is_first else "additive"  # channels mix
        layers.insert(min(map(layers.index, later), default=len(layers)), layer)
        self._grid.dress(layer, covers_another=bool(self._shown) and not later)
        return layer

    def _placing(self, loaded: LoadedField, start: Shape) -> dict[str, Any]:
        axes, corner = other_axes(self._axis), loaded.world.position(start, loaded.ratio)
        return {
            "scale": [loaded.scale[axis] for axis in axes],
            "translate": [corner[axis] for axis in axes],
            "units": [loaded.world.layer_units[axis] for axis in axes],
        }

    def _place(self, shown: _Shown, loaded: LoadedField) -> None:
        move(shown.layer, **self._placing(loaded, shown.start))

    def _update(
        self, shown: _Shown, loaded: LoadedField, picture: Picture, name: str, start: Shape
    ) -> None:
        layer, subject = shown.layer, (picture.title, self._axis, loaded.value_scale)
        if layer.data is not picture.pixels:
            replace_pixels(self._scene.viewer, layer, picture.pixels)
        layer.name, shown.title, shown.picture = name, picture.title, picture
        self._scene.roles[layer] = Role(_key(picture, loaded), keeps=loaded)
        layer.metadata[RECORD] = picture.record
        before, shown.start = shown.start, start
        if subject != shown.subject or any(before[n] != start[n] for n in other_axes(self._axis)):
            self._place(shown, loaded)
        if subject != shown.subject:
            own = loaded.layer if picture.colormap == "gray" else None
            layer.colormap = (picture.colormap or "gray") if own is None else own.colormap
        if subject != shown.subject or tuple(layer.contrast_limits) == shown.fitted:
            layer.contrast_limits = picture.contrast.limits
            layer.contrast_limits_range = picture.contrast.extremes
            shown.fitted = tuple(layer.contrast_limits)
        shown.subject = subject

    def _name(self, picture: Picture, result: Previewed, loaded: LoadedField) -> str:
        axis, frame = loaded.facts.axis_names[result.axis], self._scene.frame
        low, high = frame.from_span(result.axis, result.span)
        unit = f" {frame.name}" * (frame.name != POOL_VOXELS)
        record, detail = picture.record, ""
        if "brightest_index" in record:
            index = record["brightest_index"] / loaded.ratio[result.axis]
            detail = f" at {axis} = {in_frame(index, frame.world)[result.axis]:.9g}"
        elif "mu" in record:
            detail = f" at mu {record['mu']:g}"
        count = result.slice_count
        some = "" if count is None else f"{count} slice{'s' * (count > 1)} of "
        time = f", t = {record['t']}" if loaded.facts.times > 1 else ""
        what = f"{'coarse ' * (result.step > 1)}{picture.title}{detail}"
        return f"{what}, {some}{axis} {low}:{high}{unit}{time} | {loaded.title}"


def _key(picture: Picture, loaded: LoadedField) -> str:
    return f"{picture.title} | {loaded.name}"
