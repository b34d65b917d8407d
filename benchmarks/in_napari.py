"""Through the dock and its layers, on a viewer that has no canvas and so never paints."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import torch
from napari.components import ViewerModel
from numpy.typing import NDArray
from qtpy.QtCore import QEventLoop
from qtpy.QtTest import QTest
from rich.console import Console
from rich.progress import track

from benchmarks.bench import Bench, check_equal
from benchmarks.indexing import plane_ms
from benchmarks.plain import PlainPool
from benchmarks.previews import STATISTICS
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms
from napari_brickpool.core.sizes import MIB
from napari_brickpool.fields.field import Field
from napari_brickpool.model.queries.viewing import Preview
from napari_brickpool.model.results import Colouring
from napari_brickpool.pool.devices import release_cached
from napari_brickpool.ui.docks.main.dock import BrickPoolDock
from napari_brickpool.ui.jobs import Job
from napari_brickpool.ui.scene.loaded_field import LoadedField

SLAB, LIVE_SLAB = 64, 256
_FLAT_MIB = 64
"""Four planes. A leak would keep a thousand."""


@contextmanager
def opened(path: Path, device: torch.device) -> Iterator[BrickPoolDock]:
    """The dock with one layer, whose whole plane is in view."""
    dock = BrickPoolDock(ViewerModel())
    dock.open(path, device=str(device))
    settle(dock)
    (layer,) = dock.scene.viewer.layers
    layer.locked_data_level = 0
    try:
        yield dock
    finally:
        dock.scene.unload()
        dock.deleteLater()


def settle(dock: BrickPoolDock) -> None:
    while dock.busy:
        QTest.qWait(1)
    if dock.problems.text:
        raise RuntimeError(dock.problems.text)


def drag_range(dock: BrickPoolDock, low: int, high: int) -> None:
    dock.loading.region.ranges[0].slider.setValue((low, high))
    settle(dock)
    if f"z {low}:{high} " not in dock.scene.viewer.layers[-1].name:
        raise AssertionError(f"The preview of z {low}:{high} did not arrive.")


def coloured_planes(bench: Bench, dock: BrickPoolDock, plain: PlainPool, report: Report) -> None:
    def on_host(axis: int, index: int) -> NDArray[np.uint8]:
        return np.asarray(dock.scene.viewer.layers[0].data[0][*[slice(None)] * axis, index])

    # Any colouring is one look-up, and this one can be checked byte for byte.
    dock.legend.colouring.value = Colouring.RAW
    for axis, across in enumerate("zyx"):
        side, work = plain.shape[axis], f"A coloured plane across {across}, on the host"
        index = side // 2 if axis else side - 1  # the last bricks lie furthest past 2^32
        stored = plain.plane(plain.plane_points(axis), axis, index).movedim(0, -1)
        check_equal(work, torch.from_numpy(on_host(axis, index))[..., :2], stored)
        report.at_most(work, plane_ms(partial(on_host, axis), side), "ms", bench.target(cuda=2))
    dock.legend.colouring.value = Colouring.DIRECTION


def whole_previews(bench: Bench, dock: BrickPoolDock, report: Report) -> None:
    """From the dock's request to NumPy arrays with their colours and contrast."""
    (loaded,) = dock.scene.fields
    for axis, along in enumerate("zyx"):
        times = []
        for name in STATISTICS:
            request = _request(loaded, name, axis, loaded.region.ends[axis])
            _check_pictures(loaded, request)
            kernel = median_ms(partial(field_of(loaded).preview, name, axis=axis))
            times.append((median_ms(partial(loaded.engine.run, request)) - kernel, kernel, name))
        extra, kernel, name = max(times)
        work = f"A whole preview along {along}, beyond its kernel"
        worst = f"the worst of four: {name}, kernel {amount(kernel, 'ms')}"
        report.at_most(work, extra, "ms", bench.target(cuda=3), worst)


def live_slabs(bench: Bench, dock: BrickPoolDock, report: Report) -> None:
    """From the slider's new range, by a worker, to finished pictures on the main thread."""
    (loaded,), loop, failures = dock.scene.fields, QEventLoop(), []

    def fail(problem: str) -> None:
        if problem:
            failures.append(problem)
            loop.quit()

    def step(requests: Iterator[Preview]) -> None:
        job.start(dock.scene.work(next(requests)), lambda result: loop.quit())
        loop.exec()
        if failures:
            raise RuntimeError(failures[0])

    job = Job(fail)
    for axis, along in enumerate("zyx"):
        side, times = loaded.region.shape[axis], []
        depth = min(LIVE_SLAB, side // 2)
        for name in STATISTICS:
            # Through the middle, where the most bricks are stored.
            lows = (low % (side - depth) for low in count((side - depth) // 2))
            requests = (_request(loaded, name, axis, (low, low + depth)) for low in lows)
            _check_pictures(loaded, next(requests))
            step(requests)
            times.append((median_ms(partial(step, requests)), name))
        ms, name = max(times)
        work = f"A step of a {depth}-deep live slab along {along}"
        report.at_most(work, ms, "ms", bench.target(cuda=5), f"the worst of four: {name}")


def _request(loaded: LoadedField, name: str, axis: int, span: tuple[int, int]) -> Preview:
    return Preview((loaded.ref,), (name,), axis, span)


def field_of(loaded: LoadedField) -> Field:
    return loaded.engine.held(loaded.id).field(loaded.ref)


def _check_pictures(loaded: LoadedField, request: Preview) -> None:
    """Against the field's own previews, which `previews` has checked."""
    (own,) = loaded.engine.run(replace(request, colouring=Colouring.COMPONENTS)).previews
    preview = partial(field_of(loaded).preview, axis=request.axis, roi=own.request.region.slices)
    pictures, (statistic,) = own.pictures, request.statistics
    values, has_data = preview(statistic).float(), preview("count") > 0
    shown = torch.from_numpy(np.stack([picture.pixels for picture in pictures]))
    if statistic == "mean":
        answer = 255 * torch.stack((*values.flip(0).abs().nan_to_num(), has_data.float()), -1)
        check_equal("The mean axis's picture", shown[0].float(), answer, atol=0.51)
    else:
        answer = values.where(has_data, torch.nan).view(shown.shape)
        check_equal(f"The picture of the {statistic}", shown, answer)


def memory_growth(bench: Bench, dock: BrickPoolDock, report: Report) -> None:
    """From the median of the first tenth of the steps to that of the last."""
    dock.previewing.statistic.value = "mean"
    release_cached(bench.device)  # or a leak could hide in what the baselines left behind
    sizes = defaultdict(list)
    steps = np.random.default_rng(0).integers((0, 1), (bench.depth, SLAB), (bench.steps, 2))
    for z, depth in track(steps.tolist(), "Browsing", console=Console(stderr=True), transient=True):
        dock.scene.viewer.dims.set_point(0, z)
        drag_range(dock, z, min(z + depth, bench.depth))
        sizes["host"].append(psutil.Process().memory_info().rss)
        if bench.is_cuda:
            sizes["pinned"].append(torch.cuda.host_memory_stats()["allocated_bytes.current"])
            sizes["reserved device"].append(torch.cuda.memory_reserved())
            sizes["allocated device"].append(torch.cuda.memory_allocated())
    tenth = max(bench.steps // 10, 1)
    for kind, series in sizes.items():
        early, late = (float(np.median(part)) / MIB for part in (series[:tenth], series[-tenth:]))
        work = f"Growth of {kind} memory over {bench.steps:,} steps and previews"
        report.at_most(work, late - early, "MiB", _FLAT_MIB, f"from {amount(early, 'MiB')}")
