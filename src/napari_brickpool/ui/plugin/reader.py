"""The ways in: napari's reader and the command's window. Importing this loads no torch or Qt."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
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
    from napari_brickpool.engine.choosing import engine_for
    from napari_brickpool.engine.local import LocalEngine
    from napari_brickpool.model.queries.finding import Discover, Plan
    from napari_brickpool.model.queries.loading import Fill, Load
    from napari_brickpool.model.world import chosen_world
    from napari_brickpool.ui.scene.field_pixels import layer_data
    from napari_brickpool.ui.scene.loaded_field import LoadedField

    if any(map(is_workspace, paths)):
        raise BrickpoolError("A workspace needs a window. Open it in a `napari.Viewer`.")
    listing = (engine := engine_for(paths, LocalEngine())).run(Discover(paths))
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


_ROOMY = (1440, 900)


def launch(
    path: str, options: dict[str, Any], *, statistic: str | None, screenshot: Path | None
) -> None:
    """Run until the window is closed or, given `screenshot`, until that is saved.

    `options` are those of the dock's `open`.
    """
    try:
        from qtpy.QtCore import QSize
        from qtpy.QtTest import QTest
    except ImportError as error:
        raise BrickpoolError(
            f"Qt does not load: {error}. Install a binding with `pip install PyQt6`. On Linux it "
            "also needs the system libraries that the manual lists."
        ) from None
    import napari
    from PIL import Image

    viewer = napari.Viewer(title=f"napari: {Path(path.partition('?')[0]).name}")
    dock = open_dock(viewer, DOCK)
    if statistic is not None:
        dock.workspace.edit("preview", statistics=(statistic,))
    dock.open(path, **options)
    if screenshot is None:
        wanted = QSize(*viewer.window.geometry()[2:]).expandedTo(QSize(*_ROOMY))
        size = wanted.boundedTo(dock.screen().availableSize())
        viewer.window.resize(size.width(), size.height())
        napari.run()
        return

    try:
        viewer.window.resize(*_ROOMY)
        while dock.busy:
            QTest.qWait(10)
        if dock.problems.text or not viewer.layers:
            raise BrickpoolError(dock.problems.text or dock.loading.bar.job.status)
        for _ in range(2):  # napari picks each layer's resolution as it draws
            viewer.screenshot(flash=False)
            QTest.qWait(10)
        Image.fromarray(viewer.window.screenshot(flash=False)).save(screenshot, "PNG")
    finally:
        viewer.close()
