"""Start napari with the dock open on a path."""

from pathlib import Path
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.ui.docking import DOCK, open_dock

_ROOMY = (1280, 800)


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
            QTest.qWait(50)
        if dock.problems.text or not viewer.layers:
            raise BrickpoolError(dock.problems.text or dock.loading.bar.job.status)
        QTest.qWait(500)  # napari picks each layer's resolution as it draws
        Image.fromarray(viewer.window.screenshot(flash=False)).save(screenshot, "PNG")
    finally:
        viewer.close()
