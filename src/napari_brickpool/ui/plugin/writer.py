"""Save from napari or a script: a sidecar, points, a surface, all layers, or the workspace."""

import os
import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.notifications import show_info
from napari_builtins import io as builtin  # type: ignore[import-untyped]
from qtpy.QtCore import QCoreApplication, QEventLoop

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.user_files.layers import Write, write_all
from napari_brickpool.model.marks import Mark, MarkSet
from napari_brickpool.model.queries.sidecars import Packed
from napari_brickpool.ui.controllers.mark_saving import saving, saving_surface
from napari_brickpool.ui.controllers.viewer import Controllers, all_controllers, controllers_of
from napari_brickpool.ui.jobs import Work
from napari_brickpool.ui.layers.cuts import SURFACE
from napari_brickpool.ui.layers.packing import packing_of, pixels_in
from napari_brickpool.ui.scene.field_pixels import LayerData
from napari_brickpool.ui.widgets.job_bar import wait_for

_FORMATS: dict[str, tuple[str, Callable[[str, Any, dict[str, Any]], object]]] = {
    "image": (".tif", builtin.napari_write_image),
    "labels": (".tif", builtin.napari_write_labels),
    "points": (".csv", builtin.napari_write_points),
    "shapes": (".csv", builtin.napari_write_shapes),
    "vectors": (".npy", lambda path, data, attributes: np.save(path, data)),
}
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.')
"""One system or another does not allow these in a file's name."""
_LONGEST_NAME = 120


def save_workspace(viewer: ViewerModel, path: str | os.PathLike[str]) -> Path:
    """Save what a viewer has loaded and how it shows it, and return the file's path.

    The file is small JSON with no voxels. Its name must end in `.brickpool.json`. Open it again
    with `viewer.open(path, plugin="napari-brickpool")` or `brickpool view`.

        viewer = napari.Viewer()
        viewer.open(bp.demo_folder(), plugin="napari-brickpool")
        bp.save_workspace(viewer, "scroll.brickpool.json")

    If the viewer is still opening something, this waits until its layers are there.
    """
    if QCoreApplication.instance() is None:
        raise BrickpoolError(
            "This viewer has no workspace. Use a `napari.Viewer`, and load a field."
        )
    controllers = controllers_of(viewer)
    while controllers.loader.is_replacing:
        QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    return controllers.keeper.save(path)


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    return _save(packing_of(data, attributes, {"out": path}))


def write_folder(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Write a sidecar for each field and a file for each other layer. It writes all or none."""
    if not any(pixels_in(data) for data, _, _ in layers):
        # napari picks a writer by the layers' types alone. Other people's saving stays as it was.
        return list(builtin.write_layer_data_with_plugins(path, layers))
    files: dict[str, Write] = {}
    fields, problems = set(), []
    for data, attributes, kind in layers:
        try:
            suffix, write = _writer(data, attributes, kind)
        except BrickpoolError as error:
            problems.append(f"{attributes['name']}: {error}")
            continue
        if (field := getattr(pixels_in(data), "loaded", None)) is None or field not in fields:
            fields.add(field)  # layers that show one field share its sidecar
            files[_free_name(attributes["name"], suffix, list(files))] = write
    if problems:
        remedy = "Nothing was saved. Select the other layers, and use Save Selected Layers."
        raise BrickpoolError("\n".join((*problems, remedy)))
    return _save(partial(write_all, path, files))


def _save(work: Work[Packed]) -> list[str]:
    saved = wait_for("Saving", work, "bricks, ")
    for problem in saved.problems:
        warnings.warn(problem, stacklevel=1)
    return saved.paths


def _writer(data: Any, attributes: dict[str, Any], kind: str) -> tuple[str, Write]:
    def write_sidecar(path: str, progress: Progress) -> list[str]:
        return packing_of(data, attributes, {"out": path})(progress).problems

    def write_file(path: str, progress: Progress) -> list[str]:
        _FORMATS[kind][1](path, data, attributes)
        return []

    if pixels_in(data) is not None:
        packing_of(data, attributes, {})  # it raises now if the layer cannot be packed
        return ".respool", write_sidecar
    if attributes.get("multiscale"):
        raise BrickpoolError("napari cannot save a multiscale layer. Use the Pack dock for it.")
    return _FORMATS[kind][0], write_file


def _free_name(layer: str, suffix: str, taken: list[str]) -> str:
    """Some file systems ignore case."""
    stem, used = _FORBIDDEN.sub("_", layer)[:_LONGEST_NAME], {name.casefold() for name in taken}
    names = (f"{stem}{f' ({n})' if n > 1 else ''}{suffix}" for n in range(1, len(taken) + 2))
    return next(name for name in names if name.casefold() not in used)


def write_points(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Save marks, or any Points layer over loaded fields, for VC3D and the fitter."""
    if (found := _owner_of(attributes)) is None or found[1].ndim < 3:
        raise BrickpoolError(
            "Point collections count the voxels of a volume. Load one in the Brick pool dock, and "
            "save a layer of 3-D points that lies over it."
        )
    (controllers, layer), scene = found, found[0].scene
    marker = controllers.marker
    if (own := marker.named(controllers.mark_layers.name_of(layer) or "")) is None:
        points = map(tuple, scene.voxels_of(layer, data).tolist())
        own = MarkSet(layer.name, marks=tuple(Mark(each, layer.name) for each in points))
    # napari's dialog has asked before it names a file that exists.
    work, then = saving(scene, marker, own, Path(path))
    show_info(wait_for("Saving", work, ""))
    then()
    return [path]


def write_surface(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Save the chosen surface of the layer "surfaces" as a tifxyz folder."""
    attributes = layers[0][1] if len(layers) == 1 else {}
    if (found := _owner_of(attributes)) is None or SURFACE not in attributes["metadata"]:
        raise BrickpoolError('Only the layer "surfaces" of the Sheets dock can be saved as tifxyz.')
    work = saving_surface(found[0].scene, attributes["metadata"][SURFACE], path)
    show_info(wait_for("Saving", work, ""))
    return [path]


def _owner_of(attributes: dict[str, Any]) -> tuple[Controllers, Layer] | None:
    """napari names neither the layer nor its viewer, but passes the layer's own metadata."""
    loaded = (each for each in all_controllers() if each.scene.fields)
    pairs = ((each, layer) for each in loaded for layer in each.scene.viewer.layers)
    return next((pair for pair in pairs if pair[1].metadata is attributes.get("metadata")), None)
