"""napari's way in. Deciding whether a path is ours imports neither torch nor Qt."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.files import PathLike
from napari_brickpool.progress import silent
from napari_brickpool.sources.discovery import holds_sidecars
from napari_brickpool.ui.requests import SAMPLE_ADDRESS, LoadRequest

PLUGIN, DOCK = "napari-brickpool", "Brick pool"

Paths = PathLike | Sequence[PathLike]

_NO_LAYERS_YET = [(None,)]


def get_reader(path: Paths) -> Callable[[Paths], Sequence[Any]] | None:
    paths = _listed(path)
    is_ours = paths and all(each == SAMPLE_ADDRESS or holds_sidecars(each) for each in paths)
    return _read if is_ours else None


def _read(path: Paths) -> Sequence[Any]:
    import napari

    if (viewer := napari.current_viewer()) is None:
        return _read_now(_listed(path))
    _, dock = viewer.window.add_plugin_dock_widget(PLUGIN, DOCK)
    dock.open(*_listed(path))
    return _NO_LAYERS_YET


def _read_now(paths: tuple[str, ...]) -> Sequence[Any]:
    """With no window there is nothing to keep alive and nowhere to show progress."""
    from napari_brickpool.ui import jobs

    findings = jobs.open_paths(paths, (), silent)
    if findings.problems:
        raise BrickpoolError("\n".join(findings.problems))
    request = LoadRequest.unprompted(findings.fields, None, "auto")
    result = jobs.load_fields(request, silent, threading.Event())
    return [layer for loaded in result.fields for layer in loaded.layer_data()]


def _listed(path: Paths) -> tuple[str, ...]:
    paths = [path] if isinstance(path, str | os.PathLike) else path
    return tuple(os.fspath(each) for each in paths)
