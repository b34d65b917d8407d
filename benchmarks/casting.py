"""3-D pictures of the whole pool, and of the sample as it is turned in the dock."""

from functools import partial
from itertools import count

import numpy as np
from napari.components import ViewerModel
from qtpy.QtTest import QTest

import napari_brickpool as bp
from benchmarks.bench import Bench, check_equal
from benchmarks.in_napari import settle
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms
from napari_brickpool.model.sections import plane_axes, tilt_and_turn
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

_DIRECTIONS = (
    (1, 0, 0),
    (0, 1, 0),
    (0, 0, 1),
    (1, 1, 1),
    (1, 0, 0.15),
    (1, -0.8, 1.1),
    (0.45, 0.45, -1),
)
_CANVAS = 800, 1000


def whole_pool(bench: Bench, pool: bp.BrickPool, report: Report) -> None:
    field, size = bp.Field(pool), bench.screen
    along_z = bp.render(field, (1, 0, 0), size=pool.shape[1:])
    check_equal("A 3-D maximum along z", along_z, pool.preview("max"))
    for mode in ("lit", "max", "mean"):
        times = {}
        for direction in _DIRECTIONS:
            # The region's outline then just fits the picture.
            axes = np.abs(plane_axes(*tilt_and_turn(np.array(direction, float)))[:2])
            step = float((axes @ pool.shape / size).max())
            (work := partial(bp.render, field, direction, size=size, step=step, mode=mode))()
            times[direction] = median_ms(work)
        worst = max(times, key=times.__getitem__)
        work = f"3-D: {size[1]} x {size[0]} of the whole pool, {mode}"
        text = f"the worst of seven: {worst}; the best {amount(min(times.values()), 'ms')}"
        report.at_most(work, times[worst], "ms", bench.target(cuda=16), text)


def turning(bench: Bench, report: Report) -> None:
    dock = BrickPoolDock(viewer := ViewerModel())
    dock.open(bp.demo_folder(), device=str(bench.device))
    viewer.canvas.size = _CANVAS
    settle(dock)
    viewer.dims.ndisplay, caster, angles = 3, dock.controllers.caster, count(0, 7)

    def step() -> None:
        before = caster.volumes.screens.get(layer := viewer.layers[-1])
        viewer.scene.camera.angles = 0, next(angles), 40
        while caster.volumes.screens.get(layer) is before and not dock.problems.text:
            QTest.qWait(1)

    for mode in ("lit", "mean"):
        caster.choose_mode(mode)
        step()
        settle(dock)
        ms, coarse = median_ms(step), caster.volumes.screens[viewer.layers[-1]].camera.size
        settle(dock)
        exact = caster.volumes.screens[viewer.layers[-1]].camera.size
        text = f"two fields, each {coarse[1]} x {coarse[0]} for {exact[1]} x {exact[0]} pixels"
        report.at_most(f"3-D: a picture as the sample turns, {mode}", ms, "ms", 200, text)
    dock.scene.unload()
    dock.deleteLater()
