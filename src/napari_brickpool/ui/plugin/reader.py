"""napari's way in. Deciding whether a path is ours imports neither torch nor Qt."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.user_files.paths import is_workspace, may_be_ours
from napari_brickpool.ui.docking import DOCK, open_dock

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_NO_LAYERS_YET = [(None,)]


def get_reader(path: Paths) -> Callable[[Paths], Sequence[Any]] | None:
    paths = _listed(path)
    return _read if paths and all(map(may_be_ours, paths)) else None


def _read(path: Paths) -> Sequence[Any]:
    import napari

    if (viewer := napari.current_viewer()) is None:
        return _read_now(_listed(path))
    open_dock(viewer, DOCK).open(*_listed(path))
    return _NO_LAYERS_YET


def _read_now(paths: tuple[str, ...]) -> Sequence[Any]:
    """With no window there is nothing to keep alive, and nowhere to show progress."""
    from napari_brickpool.engine.local import LocalEngine
    from napari_brickpool.model.queries.finding import Discover, Plan
    from napari_brickpool.model.queries.loading import Fill, Load
    from napari_brickpool.model.world import chosen_world
    from napari_brickpool.ui.scene.field_pixels import layer_data
    from napari_brickpool.ui.scene.loaded_field import LoadedField

    if any(map(is_workspace, paths)):
        raise BrickpoolError("A workspace needs a window. Open it in a `napari.Viewer`.")
    listing = (engine := LocalEngine()).run(Discover(paths))
    estimate = engine.run(Plan(listing.first_choice))
    if listing.problems or estimate.problem or estimate.region is None:
        raise BrickpoolError("\n".join(listing.problems) or estimate.problem)
    loaded = engine.run(Load(listing.first_choice, estimate.region, axis=0))
    engine.run(Fill(tuple(each.id for each in loaded), is_viewed=True))
    fields = [LoadedField(engine, each) for each in loaded]
    for field in fields:
        field.world = chosen_world(estimate.constants, None)
    return [layer for field in fields for layer in layer_data(field, None)]


def _listed(path: Paths) -> tuple[str, ...]:
    paths = [path] if isinstance(path, str | os.PathLike) else path
    return tuple(os.fspath(each) for each in paths)
