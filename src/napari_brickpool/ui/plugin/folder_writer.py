"""napari's "Save All Layers": a folder with a sidecar for each field, and a file for the rest."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from napari_builtins import io as builtin  # type: ignore[import-untyped]

from napari_brickpool.convert.pack.planning import PackRequest
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.io.atomic_write import writing
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.paths import user_path
from napari_brickpool.ui.layers.lazy_view import LazyView
from napari_brickpool.ui.plugin.writer import Saved, save, with_layer, write_sidecar

LayerData = tuple[Any, dict[str, Any], str]

_FORMATS: dict[str, tuple[str, Callable[[str, Any, dict[str, Any]], object]]] = {
    "image": (".tif", builtin.napari_write_image),
    "labels": (".tif", builtin.napari_write_labels),
    "points": (".csv", builtin.napari_write_points),
    "shapes": (".csv", builtin.napari_write_shapes),
    "vectors": (".npy", lambda path, data, attributes: np.save(path, data)),
}
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.')
"""In a file's name, on one system or another."""
_LONGEST_NAME = 120


@dataclass(frozen=True)
class _Output:
    suffix: str
    write: Callable[[str, Progress], list[str]]
    """Takes the path, and returns any warnings."""


def write_folder(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Write all of `layers` into the folder at `path`, or none. No file is ever replaced."""
    if not any(_field_in(data, attributes) for data, attributes, _ in layers):
        # napari picks a writer by the layers' types alone. Other people's saving stays as it was.
        return list(builtin.write_layer_data_with_plugins(path, layers))
    folder, outputs = user_path(path), _outputs(layers)
    for target in (folder / name for name in outputs):
        check_outside_data(target)
        if os.path.lexists(target):
            raise BrickpoolError(f"{target} already exists. Choose another folder.")
    return save(partial(_write_all, folder, outputs))


def _write_all(folder: Path, outputs: dict[str, _Output], progress: Progress) -> Saved:
    problems = []
    nearest = next(each for each in (folder, *folder.parents) if each.is_dir())
    with writing(folder), TemporaryDirectory(".partial", ".", nearest) as scratch:
        drafts = [Path(scratch, name) for name in outputs]
        for draft, output in zip(drafts, outputs.values(), strict=True):
            progress(0, 0, f"Writing {draft.name}")
            problems += output.write(str(draft), progress)
        progress(0, 0, "Finishing")  # the last moment to cancel
        folder.mkdir(parents=True, exist_ok=True)
        # napari writes no file for a Shapes layer that is empty.
        paths = [str(draft.rename(folder / draft.name)) for draft in drafts if draft.exists()]
    return Saved(paths, problems)


def _outputs(layers: Sequence[LayerData]) -> dict[str, _Output]:
    """By the names of their files. Layers that show one field share its sidecar."""
    outputs: dict[str, _Output] = {}
    fields, problems = set(), []
    for data, attributes, kind in layers:
        try:
            output = _output(data, attributes, kind)
        except BrickpoolError as error:
            problems.append(f"{attributes['name']}: {error}")
            continue
        if (field := _field_in(data, attributes)) is None or id(field) not in fields:
            fields.add(id(field))
            outputs[_free_name(attributes["name"], output.suffix, list(outputs))] = output
    if problems:
        remedy = "Nothing was saved. Select the other layers, and use Save Selected Layers."
        raise BrickpoolError("\n".join((*problems, remedy)))
    return outputs


def _output(data: Any, attributes: dict[str, Any], kind: str) -> _Output:
    if _field_in(data, attributes) is not None:
        request = with_layer(PackRequest(sources=None), data, attributes)
        return _Output(
            ".respool",
            lambda path, progress: write_sidecar(replace(request, out=path), progress).problems,
        )
    if attributes.get("multiscale"):
        raise BrickpoolError("napari cannot save a multiscale layer. Use the Pack dock for it.")
    suffix, write = _FORMATS[kind]

    def write_file(path: str, progress: Progress) -> list[str]:
        write(path, data, attributes)
        return []

    return _Output(suffix, write_file)


def _field_in(data: Any, attributes: dict[str, Any]) -> object | None:
    finest = data[0] if attributes.get("multiscale") else data
    return getattr(finest.source, "loaded", None) if isinstance(finest, LazyView) else None


def _free_name(layer: str, suffix: str, taken: list[str]) -> str:
    """Some file systems ignore case."""
    stem, used = _FORBIDDEN.sub("_", layer)[:_LONGEST_NAME], {name.casefold() for name in taken}
    names = (f"{stem}{f' ({n})' if n > 1 else ''}{suffix}" for n in range(1, len(taken) + 2))
    return next(name for name in names if name.casefold() not in used)
