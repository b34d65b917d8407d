"""napari's way in. Deciding whether a path is ours imports neither torch nor Qt."""

import os
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import silent
from napari_brickpool.io.manifest import MANIFEST_SUFFIX
from napari_brickpool.io.paths import PathLike
from napari_brickpool.io.remote.address import is_address
from napari_brickpool.sources.discovery import holds_zarr
from napari_brickpool.sources.sidecar_search import holds_sidecars
from napari_brickpool.ui.controllers.requests import SAMPLE_ADDRESS, LoadRequest
from napari_brickpool.ui.plugin.docking import DOCK, open_dock

Paths = PathLike | Sequence[PathLike]

_NO_LAYERS_YET = [(None,)]


def get_reader(path: Paths) -> Callable[[Paths], Sequence[Any]] | None:
    paths = _listed(path)
    return _read if paths and all(map(_may_be_ours, paths)) else None


def is_only_ours(path: str) -> bool:
    """Whether no other reader could use it. A broken one counts, so that it can be explained."""
    return path.lower().endswith(MANIFEST_SUFFIX) or holds_sidecars(path)


def _may_be_ours(path: str) -> bool:
    """An address is judged by its looks, because this runs on the main thread."""
    if is_address(path):
        suffix = PurePosixPath(path.partition("://")[2].partition("?")[0].partition("/")[2]).suffix
        return suffix in ("", ".zarr", ".json") or suffix.startswith(".respool")
    return path == SAMPLE_ADDRESS or is_only_ours(path) or holds_zarr(path)


def _read(path: Paths) -> Sequence[Any]:
    import napari

    if (viewer := napari.current_viewer()) is None:
        return _read_now(_listed(path))
    open_dock(viewer, DOCK).open(*_listed(path))
    return _NO_LAYERS_YET


def _read_now(paths: tuple[str, ...]) -> Sequence[Any]:
    """With no window there is nothing to keep alive and nowhere to show progress."""
    from napari_brickpool.ui.controllers import load_jobs
    from napari_brickpool.ui.layers.field_pixels import layer_data

    findings = load_jobs.open_paths(paths, (), None, silent)
    if findings.problems:
        raise BrickpoolError("\n".join(findings.problems))
    request = LoadRequest.unprompted(findings.fields, None, "auto")
    fields = load_jobs.start_fields(request)
    load_jobs.fill_fields(fields, silent)
    return [layer for loaded in fields for layer in layer_data(loaded)]


def _listed(path: Paths) -> tuple[str, ...]:
    paths = [path] if isinstance(path, str | os.PathLike) else path
    return tuple(os.fspath(each) for each in paths)
