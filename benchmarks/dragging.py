"""Steps of a drag: a slab that slides against one summed afresh, and an oblique plane."""

from functools import partial
from itertools import count

import torch
from qtpy.QtTest import QTest

import napari_brickpool as bp
from benchmarks.bench import Bench, check_equal
from benchmarks.in_napari import LIVE_SLAB, opened, settle
from benchmarks.report import Report
from benchmarks.timing import median_ms
from napari_brickpool.core.progress import silent
from napari_brickpool.model.statistics import Options
from napari_brickpool.pool.running_sums import RunningSums
from napari_brickpool.ui.docks.sheets.dock import SheetsDock


def slabs(bench: Bench, pool: bp.BrickPool, report: Report) -> None:
    cases = {"bytes": ("mean", "sum", "stdev"), "normals": ("mean",)}
    for axis, along in enumerate("zyx"):
        for what, names in cases.items():
            field = bp.Field(pool, kind="scalar" if what == "bytes" else None)
            times = {name: _slide(field, name, axis) for name in names}
            name = max(names, key=lambda each: times[each][0] / times[each][1])
            work = f"A one-plane step of a slab of {what} along {along}, {name}"
            report.times(work, times[name][0], "afresh", times[name][1], bench.target(cpu=0.2))


def _slide(field: bp.Field, name: str, axis: int) -> tuple[float, float]:
    region, running = field.pool.storage.region, RunningSums()
    depth = min(LIVE_SLAB, (side := region.shape[axis]) // 2)

    def slab(sums: RunningSums | None, low: int) -> torch.Tensor:
        roi = region.along(axis, low, low + depth).slices
        previews = field.reduce(Options((name,), axis), roi, None, silent, sums)
        return field.finish(previews, name, is_corrected=False)

    lows = (low % (side - depth) for low in count((side - depth) // 2))
    slab(running, next(lows))
    slid_ms, low = median_ms(lambda: slab(running, next(lows))), next(lows)
    check_equal(f"A sliding {name}", slab(running, low), slab(None, low))
    return slid_ms, median_ms(partial(slab, None, low))


def oblique_plane(bench: Bench, report: Report) -> None:
    with opened(bench.path, bench.device) as dock:
        sheets, tilts = SheetsDock(dock.scene.viewer), count(20, 0.5)
        panel, edit = sheets.plane.panel, partial(dock.workspace.edit, "plane")
        edit(point=dock.scene.position, size=bench.side // 2, step=1, is_along_sheet=False, turn=25)
        settle(dock)
        exact = panel._shown[1].rows.pixels

        def step() -> None:
            before = panel._shown
            edit(tilt=next(tilts))
            while panel._shown is before:
                QTest.qWait(1)

        ms, coarse = median_ms(step), panel._shown[1].rows.pixels
        work, text = (
            "A picture as an oblique plane of normals is dragged",
            f"{coarse}² of {exact}² pixels",
        )
        report.at_most(work, ms, "ms", 50, text)
        settle(dock)
        sheets.deleteLater()
