"""A field of the signed distance's shape, through a budget of a fifth of its size."""

import os
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import psutil
import torch
from napari.components import ViewerModel
from qtpy.QtTest import QTest

import napari_brickpool as bp
from benchmarks import volumes
from benchmarks.bench import Bench, check_equal
from benchmarks.first_picture import is_drawn
from benchmarks.in_napari import settle
from benchmarks.loading import drop_cache, load_ms, warm_cache
from benchmarks.report import Report, amount
from benchmarks.timing import once_ms
from napari_brickpool.core.sizes import GIB, MIB, format_size
from napari_brickpool.pool.devices import release_cached
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

OCCUPANCY = 0.2202
BUDGET_SHARE = 6 / 32.6
_JUMPS, _STEP_MS = 8, 30


def under_a_budget(bench: Bench, report: Report) -> None:
    depth, side = 2 * bench.depth - 1, 2 * bench.side - 1
    path = volumes.volume(bench.folder, depth, side, occupancy=OCCUPANCY, names=["surf_sdt"])
    stored = volumes.stored_bytes(path)
    is_stored = np.load(path / "table.npy") > 0
    plane = max(is_stored.sum(axes).max() for axes in combinations(range(3), 2)) * volumes.BRICK**3
    budget = 6 * GIB if stored > 30 * GIB else int(max(stored * BUDGET_SHARE, 2 * plane))
    report.setting += (
        f" Paged: {depth} x {side} x {side} voxels, {format_size(stored)} stored, through "
        f"{format_size(budget)}."
    )
    warm_cache(path)
    resident_ms = load_ms(bench, path)
    with bp.load(path, device=bench.device) as pool:
        field = bp.Field(pool)
        answers = [field.preview("stdev", axis=axis).cpu() for axis in range(3)]
        planes = [field.read([slice(None)] * n + [pool.shape[n] // 2]).cpu() for n in range(3)]
    for axis, answer in enumerate(answers):
        times = []
        for _ in range(3):  # each on a new pool, which has no brick from an earlier run
            with bp.load(path, device=bench.device, memory=budget, paged=True) as pool:
                times.append(once_ms(partial(bp.Field(pool).preview, "stdev", axis=axis)))
                if len(times) == 1:
                    check_equal(
                        "A paged preview", bp.Field(pool).preview("stdev", axis=axis), answer
                    )
        rate = "load", stored / resident_ms / 1e6
        work = f"Paged stdev along {'zyx'[axis]}"
        report.share(work, statistics.median(times), stored, rate, 0.7)
    with _peaks(bench, budget, report):
        _browse(bench, path, budget, planes, answers[0], report)
    if bench.device.type == "cpu" and hasattr(os, "posix_fadvise"):
        _from_the_disk(bench, path, budget, report)


def _from_the_disk(bench: Bench, path: Path, budget: int, report: Report) -> None:
    """What is too large for the CPU's memory is too large for the page cache too."""
    loads, previews, stored = [], [], volumes.stored_bytes(path)
    for _ in range(3):
        drop_cache(path)
        loads.append(load_ms(bench, path, repeat=False))
        drop_cache(path)
        with bp.load(path, device=bench.device, memory=budget, paged=True) as pool:
            previews.append(once_ms(partial(bp.Field(pool).preview, "stdev")))
    rate = "cold load", stored / statistics.median(loads) / 1e6
    report.share("Paged stdev along z, cold", statistics.median(previews), stored, rate, 0.7)


def _browse(
    bench: Bench,
    path: Path,
    budget: int,
    planes: list[torch.Tensor],
    preview: torch.Tensor,
    report: Report,
) -> None:
    dock = BrickPoolDock(viewer := ViewerModel())
    dock.open(path, device=str(bench.device), memory=str(budget))
    settle(dock)
    (layer,), shape = viewer.layers, dock.scene.fields[0].facts.shape

    def go_to(axis: int, index: int) -> None:
        viewer.dims.set_point(axis, index)
        while not is_drawn(dock):
            QTest.qWait(1)
            if dock.problems.text:
                raise RuntimeError(dock.problems.text)

    rng = np.random.default_rng(0)
    for axis in (2, 1, 0):
        dock.scene.look_along(axis)
        layer.locked_data_level = None
        layer.locked_data_level = 0
        jumps = []
        for index in rng.integers(shape[axis] // 3, 2 * shape[axis] // 3, _JUMPS).tolist():
            settle(dock)
            jumps.append(once_ms(partial(go_to, axis, index)))
        go_to(axis, shape[axis] // 2)
        check_equal(
            "A paged plane", torch.from_numpy(layer._slice.image.raw), planes[axis].squeeze(axis)
        )
        report.note(
            f"Paged: a jump along {'zyx'[axis]}, to a whole plane", statistics.median(jumps), "ms"
        )

    hatched, steps = 0, range(0, min(shape[0], 4 * bench.steps), 4)
    go_to(0, 0)
    for z in steps[1:]:
        due = time.perf_counter() + _STEP_MS / 1000
        viewer.dims.set_point(0, z)
        hatched += not is_drawn(dock)
        QTest.qWait(max(round((due - time.perf_counter()) * 1000), 1))
    pace = f"of {len(steps):,} steps of 4 planes, one in {_STEP_MS} ms at most"
    report.note("Paged: scrolling along z, steps that were hatched", hatched, "steps", pace)
    dock.previewing.statistic.value = "stdev"
    settle(dock)
    check_equal("The dock's paged preview", torch.from_numpy(viewer.layers[-1].data), preview)
    dock.scene.unload()
    dock.deleteLater()


@contextmanager
def _peaks(bench: Bench, budget: int, report: Report) -> Iterator[None]:
    release_cached(bench.device)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    if bench.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_reserved()
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    limit = f"budget {amount(budget / MIB, 'MiB')}"
    if bench.is_cuda:
        peak = (torch.cuda.max_memory_reserved() - before) / MIB
        report.note("Paged: peak device memory, with results", peak, "MiB", limit)
    host = (max(sizes) - sizes[0]) / MIB
    report.note("Paged: peak host memory added", host, "MiB", "" if bench.is_cuda else limit)
