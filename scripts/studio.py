"""A real window on the sample, in which the manual's pictures are taken."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import napari
from PIL import Image
from qtpy.QtTest import QTest

from napari_brickpool.engine.user_files.settings import FILE_VARIABLE
from napari_brickpool.model.queries.finding import SAMPLE_ADDRESS
from napari_brickpool.ui.docking import DOCK, open_dock


class Studio:
    """The main dock has loaded the sample, and the `second` one is in front."""

    def __init__(self, viewer: napari.Viewer, second: str, folder: Path, prefix: str) -> None:
        self._viewer, self._folder, self._prefix = viewer, folder, prefix
        self.dock, self.second = open_dock(viewer, DOCK), open_dock(viewer, second)
        viewer.window.resize(1280, 800)
        self.dock.open(SAMPLE_ADDRESS)
        self.settle()
        open_dock(viewer, second)
        self.settle()

    def settle(self) -> None:
        QTest.qWait(50)
        while self.dock.busy:
            QTest.qWait(20)
        if problem := self.dock.problems.text or self.second.problems.text:
            raise RuntimeError(problem)

    def save(self, name: str) -> None:
        self.settle()
        QTest.qWait(300)  # napari picks each layer's resolution as it draws
        pixels = self._viewer.window.screenshot(flash=False)
        Image.fromarray(pixels).save(self._folder / f"{self._prefix}-{name}.png")


def main(follow: Callable[[napari.Viewer, Path], None]) -> None:
    with TemporaryDirectory() as scratch:
        os.environ[FILE_VARIABLE] = str(Path(scratch, "settings.json"))
        follow(napari.Viewer(), Path(sys.argv[1]))
        napari.Viewer.close_all()
