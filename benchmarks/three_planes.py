"""A move of the crosshair, until all three planes have their pixels. Nothing is painted."""

from functools import partial

import numpy as np
import torch
from qtpy.QtWidgets import QApplication

from benchmarks.bench import Bench, check_equal
from benchmarks.in_napari import settle
from benchmarks.plain import PlainPool
from benchmarks.report import Report
from benchmarks.timing import median_ms
from napari_brickpool.model.results import Colouring
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

_AREA = (1280, 1100)
"""What napari's docks leave of a window of 1920 x 1200 pixels."""


def moves(bench: Bench, dock: BrickPoolDock, plain: PlainPool, report: Report) -> None:
    """napari's own canvas takes its whole plane at full resolution, whatever the zoom."""
    scene, area, rng = dock.scene, dock.area.splitter, np.random.default_rng(0)
    shape = np.array(plain.shape)
    area.setUpdatesEnabled(False)
    area.resize(*_AREA)
    area.show()
    dock.workspace.edit("display", has_three_planes=True)
    settle(dock)

    def move() -> None:
        dock.controllers.navigator.place(rng.integers(shape // 3, 2 * shape // 3))
        while dock.busy:
            QApplication.processEvents()

    whole = dock.area.sides.height() / shape.max()
    for view, zoom in (("whole planes", whole), ("a pixel to a voxel", 1)):
        scene.viewport.aim(tuple(shape / 2), zoom)
        work = f"Three planes: a move along all axes, {view}"
        dock.legend.colouring.value = Colouring.RAW  # it can be checked byte for byte
        move()
        _check(work, dock, plain)
        dock.legend.colouring.value = Colouring.DIRECTION
        move()
        report.at_most(work, median_ms(move), "ms", bench.target(cuda=16))
    dock.workspace.edit("display", has_three_planes=False)
    area.hide()


def _check(work: str, dock: BrickPoolDock, plain: PlainPool) -> None:
    (layer,), position = dock.scene.viewer.layers, dock.scene.position
    check = partial(check_equal, work)

    def stored(axis: int) -> torch.Tensor:
        return plain.plane(plain.plane_points(axis), axis, position[axis]).movedim(0, -1)

    check(torch.from_numpy(layer._slice.image.raw[..., :2]), stored(0))
    for pane in dock.area.sides.panes:
        patch = pane.plane.parts[layer].patch
        first, last = patch.corners[:, pane.view.axes]
        steps = (last - first) / patch.pixels.shape[:2]
        ends = np.round((first + steps / 2, last + steps / 2, steps)).astype(int).T
        seen = stored(pane.view.axis)[*(slice(*each) for each in ends.tolist())]
        check(torch.from_numpy(patch.pixels[..., :2]), seen)
