"""Turn what is on screen into the query for a figure."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Shape, triple
from napari_brickpool.model.marks import labels_of
from napari_brickpool.model.positions import format_xyz
from napari_brickpool.model.queries import Request
from napari_brickpool.model.queries.figures import SaveFigure
from napari_brickpool.model.statistics import Options
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.exporting import Prepared, preview_request, slice_request, styles_of
from napari_brickpool.ui.panes.side_panes import SidePanes
from napari_brickpool.ui.scene.lazy_view import source_of
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.viewport import PaneView

_MOST_STRETCH = 32
_OF_THE_WHOLE_PLANE = {"brightest", "radiograph"}
"""A part of the plane would have another brightest slice, or another fitted mu."""


def figure_of(controllers: Controllers, sides: SidePanes) -> Prepared:
    """Describe the picture in focus as it is on screen, in one plane or in three."""
    scene, layer = controllers.scene, controllers.scene.grid.focus
    view, pixels = scene.viewport, source_of(layer) if layer else None
    if layer in controllers.caster.layers:
        raise BrickpoolError("A figure shows planes. Go back to 2-D, or press Turntable… instead.")
    panes = [view.canvas_pane] if view and view.is_flat else []
    if subject := controllers.previewer.layers.subject_of(layer):
        loaded, what = subject[0], "preview"
        requests = [preview_request(controllers, loaded)]
    elif pixels or (layer and layer is scene.source_layer):
        loaded = pixels.loaded if pixels else scene.fields[0]
        what = "spacing" if pixels and pixels.spacing_of else "slice"
        panes += [each.view for each in sides.panes if each.view]
        axes = scene.axis, *(each.axis for each in panes[1:])
        requests = [slice_request(scene, loaded, what, axis) for axis in axes]
    else:
        raise BrickpoolError("A figure shows a field or a preview. Select such a layer first.")
    options: dict[str, Any] = {
        "styles": styles_of(controllers, loaded, what),
        "title": loaded.title,
    }
    if panes and not _OF_THE_WHOLE_PLANE & {*requests[0].options.statistics}:
        requests = _in_view(requests, loaded, panes)
        options["magnification"] = _magnification(loaded, panes)
    if view and (controllers.navigator.is_placed or len(requests) > 1):
        options["position"] = tuple(np.multiply(view.sliders, loaded.ratio).tolist())
        names = ", ".join(reversed(scene.axis_names))
        options["position_text"] = f"{names} = {scene.frame.xyz(view.sliders)} {scene.frame.name}"
        if (own := format_xyz(options["position"], 2)) != scene.frame.xyz(view.sliders):
            options["position_text"] += f", or {own} in the voxels that the captions count"
    shown = (controllers.mark_layers.name_of(each) for each in scene.viewer.layers if each.visible)
    if tables := [controllers.marker.tables[name] for name in shown if name]:
        options["marks"] = {
            "zyx": np.concatenate([each["zyx"] for each in tables]) * loaded.ratio,
            "label": np.array([text for each in tables for text in labels_of(each)], object),
            "colour": np.concatenate([each["colour"] for each in tables]),
        }
    query = partial(SaveFigure, tuple(requests), colouring=loaded.colouring, **options)
    return Options(("figure",), scene.axis), False, query


def _magnification(loaded: LoadedField, panes: Sequence[PaneView]) -> Shape:
    """Give whole pixels to a voxel, about as on screen. Voxels keep their proportions."""
    zooms = np.full(3, np.nan)
    for pane in panes:
        zooms[list(pane.axes)] = np.abs(pane.scale) / np.take(loaded.ratio, pane.axes)
    least = np.nanmin(zooms)
    stretch = np.minimum(np.nan_to_num(zooms / least, nan=1), _MOST_STRETCH)
    return triple(np.round(max(round(least), 1) * stretch))


def _in_view(
    requests: list[Request], loaded: LoadedField, panes: Sequence[PaneView]
) -> list[Request]:
    seen = [pane.seen(loaded.region) for pane in panes]
    parts = [
        box and each.region.meet(loaded.own(box)) for each, box in zip(requests, seen, strict=False)
    ]
    if not all(parts):
        raise BrickpoolError("A pane shows nothing of the region. Move the view onto it.")
    return [replace(each, region=part) for each, part in zip(requests, parts, strict=True) if part]
