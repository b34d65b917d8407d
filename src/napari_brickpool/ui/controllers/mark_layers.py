"""`MarkLayers`: each set of marks as a Points layer, whose edits go back into the set."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Layer, Points
from numpy.typing import NDArray

from napari_brickpool.core.progress import Progress
from napari_brickpool.model.marks import labels_of
from napari_brickpool.model.queries import FieldRef
from napari_brickpool.model.queries.sheets import ValuesAt
from napari_brickpool.model.results import Table
from napari_brickpool.ui.controllers.marker import Marker
from napari_brickpool.ui.layers.overlays import Overlays
from napari_brickpool.ui.napari_internals import keep_points_large
from napari_brickpool.ui.scene.scene import Scene

_POINT_SIZE = 1 / 50
"""As a share of the region's width."""
_POINT_PIXELS = 9, 18
_STYLE = {
    "face_color": "transparent",
    "border_width": 0.25,
    "opacity": 1,
}
_TEXT = {"string": "{label}", "size": 9, "color": "white", "anchor": "lower_left", "visible": False}
"""napari's own text has no ground, and is lost on a light picture. The panes draw it instead."""
_LEAST_MOVE = 1e-5
_EDITABLE = ("collection", "winding", "note")


@dataclass
class _Shown:
    layer: Points
    table: Table | None = None
    rows: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    """The rows of the table that the layer holds: those within the loaded region."""
    is_changing: bool = False
    """Whether an edit is under way, such as a drag, which counts once it is over."""


class MarkLayers:
    """Deleting a layer only hides its marks. They are shown again at their next edit."""

    def __init__(self, scene: Scene, overlays: Overlays, marker: Marker) -> None:
        self._scene, self._overlays, self._marker = scene, overlays, marker
        self._shown: dict[str, _Shown] = {}
        self._is_writing = False
        self._refs: dict[str, FieldRef] = {}
        self._values: dict[tuple[float, ...], dict[str, Any]] = {}
        """The fields' values at the points that were sampled so far."""
        self._sampling = scene.job(partial(scene.report, "values at marks"))
        # Not at once, because napari may still be handling the mouse.
        self._soon = scene.delay(self._follow, 0)
        for signal in (marker.changed, scene.fields_changed):
            signal.connect(self._soon.start)
        scene.unloading.connect(self._forget)
        scene.viewer.layers.selection.events.active.connect(self._on_selected)

    def name_of(self, layer: Layer | None) -> str | None:
        return next((name for name, own in self._shown.items() if own.layer is layer), None)

    def reveal(self, name: str) -> Points | None:
        """Give a set's layer, and bring it back if it was deleted or hidden."""
        if self._overlays.get(_key(name)) is None:
            self._shown.pop(name, None)
        self._follow()
        if (layer := self._overlays.get(_key(name))) is not None:
            layer.visible = True
        return layer

    def _forget(self) -> None:
        self._shown.clear()
        self._sampling.drop()

    def _follow(self) -> None:
        scene, tables = self._scene, self._marker.tables
        if not scene.fields:
            return self._forget()
        for name in self._shown.keys() - tables.keys():
            del self._shown[name]
            self._overlays.remove(_key(name))
        if (refs := {each.title: each.ref for each in scene.fields}) != self._refs:
            self._refs, self._values = refs, {}
        for name, table in tables.items():
            if (shown := self._shown.get(name)) is None or shown.table is not table:
                if shown is None or self._overlays.get(_key(name)) is None:
                    shown = self._shown[name] = _Shown(self._add(name))
                # Points outside the region would stretch the sliders, and shift their steps.
                is_loaded = scene.fields[0].holds(table["zyx"])
                shown.table, shown.rows = table, np.flatnonzero(is_loaded)
                self._write(shown)
        self._sample()

    def _add(self, name: str) -> Points:
        size = max(self._scene.fields[0].region.shape[1:]) * _POINT_SIZE
        features = {"label": np.empty(0, object)}
        layer = Points(ndim=3, name=name, size=size, features=features, text=_TEXT, **_STYLE)
        layer.text.translation = (0, 0, size / 2)
        keep_points_large(layer, *_POINT_PIXELS)
        self._overlays.put(_key(name), layer)
        for event in (layer.events.data, layer.events.features):
            event.connect(partial(self._on_edited, name))
        layer.events.name.connect(lambda event: self._marker.rename(name, layer.name))
        return layer

    def _points(self, shown: _Shown) -> NDArray[np.float64]:
        """A point just past the first or last voxel's middle is drawn there."""
        region = self._scene.fields[0].region
        zyx = shown.table["zyx"][shown.rows] if shown.table else np.empty((0, 3))
        return np.asarray(zyx.clip(region.start, np.subtract(region.stop, 1)))

    def _write(self, shown: _Shown) -> None:
        assert shown.table is not None
        layer, points = shown.layer, self._points(shown)
        part = {name: column[shown.rows] for name, column in shown.table.items()}
        features: dict[str, Any] = {name: part[name] for name in _EDITABLE}
        values = [self._values.get(tuple(each), {}) for each in points.tolist()]
        for title in max(values, key=len, default=()):
            features[title] = [each.get(title, np.nan) for each in values]
        self._is_writing = True
        try:
            if not _are_same(layer.data, points):
                layer.selected_data, layer.data = set(), points
            layer.features = features | {
                "label": np.array(labels_of(part), object),
                "row": shown.rows,
            }
            layer.feature_defaults = {
                name: "" if name in ("collection", "note", "label") else -1
                for name in layer.features
            }
            if len(points):
                layer.border_color = part["colour"]
        finally:
            self._is_writing = False

    def _sample(self) -> None:
        """Give each point the fields' values as features."""
        shown, engine, refs = list(self._shown.values()), self._scene.engine, self._refs
        wanted = {tuple(point) for each in shown for point in self._points(each).tolist()}
        if not (points := sorted(wanted - self._values.keys())):
            return

        def sample(progress: Progress) -> Table:
            return {
                f"{title} {part.partition('_')[2]}".rstrip(): values
                for title, ref in refs.items()
                for part, values in engine.run(ValuesAt(ref, np.array(points)), progress).items()
            }

        def show(columns: Table) -> None:
            for row, point in enumerate(points if refs == self._refs else ()):
                self._values[point] = {title: values[row] for title, values in columns.items()}
            for each in () if self._soon.busy else self._shown.values():
                if not each.is_changing:
                    self._write(each)

        self._sampling.start(sample, show, "Sampling")

    def _on_edited(self, name: str, event: Any) -> None:
        """Compare the layer with what was written to it. The feature "row" tells points apart."""
        shown, own = self._shown.get(name), self._marker.named(name)
        if self._is_writing or own is None or shown is None:
            return
        if event.type == "data":
            shown.is_changing = event.action in ("adding", "changing", "removing")
        if shown.is_changing:
            return
        layer, table = shown.layer, self._marker.tables[name]
        if shown.table is not table:  # several edits in a row
            return self._soon.start()
        if (
            layer is not event.source
            or "row" not in layer.features
            or len(layer.features) != len(layer.data)
        ):
            return
        left = dict(zip(shown.rows.tolist(), self._points(shown), strict=True))
        changed, added = {}, []
        points, cells = self._scene.voxels_of(layer, layer.data), layer.features.to_dict("records")
        for zyx, now in zip(points, cells, strict=True):
            if (old := left.pop(row := now["row"], None)) is None:
                added.append(self._marker.new_mark(own.kind, zyx))
            elif edits := _edits(table, int(row), now, zyx - old):
                changed[int(row)] = edits
        if changed or added or left:
            self._marker.edit(own, changed=changed, deleted=list(left), added=added)
            self._renumber(name)

    def _renumber(self, name: str) -> None:
        """Follow an edit at once where that moves no point, so that the next one finds its rows."""
        shown, table = self._shown[name], self._marker.tables[name]
        rows = np.flatnonzero(self._scene.fields[0].holds(table["zyx"]))
        now = _Shown(shown.layer, table, rows)
        if _are_same(shown.layer.data, self._points(now)):
            self._shown[name] = now
            self._write(now)

    def _on_selected(self) -> None:
        if (name := self.name_of(self._scene.viewer.layers.selection.active)) is not None:
            self._marker.choose(name)


def _edits(table: Table, row: int, cells: dict[str, Any], shift: NDArray[Any]) -> dict[str, Any]:
    edits: dict[str, Any] = {
        n: str(cells[n]) for n in ("collection", "note") if cells[n] != table[n][row]
    }
    if not np.array_equal(cells["winding"], table["winding"][row], equal_nan=True):
        edits["winding"] = float(cells["winding"]) if np.isfinite(cells["winding"]) else None
    if np.abs(shift).max() > _LEAST_MOVE:
        edits["zyx"] = tuple((table["zyx"][row] + shift).round(6).tolist())
    return edits


def _are_same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    return first.shape == second.shape and np.allclose(first, second, 0, _LEAST_MOVE)


def _key(name: str) -> str:
    return f"marks: {name}"
