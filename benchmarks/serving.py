"""A viewer on `brickpool serve`: through a slow link, and on the same machine."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from napari.components import ViewerModel
from qtpy.QtTest import QTest

import napari_brickpool as bp
from benchmarks.bench import Bench, check_equal
from benchmarks.in_napari import settle
from benchmarks.report import Report
from benchmarks.slow_link import shaped
from napari_brickpool.engine.choosing import disconnect_unused
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.client.screen_tiles import ScreenTiles
from napari_brickpool.model.queries.viewing import Purpose
from napari_brickpool.model.results import Colouring
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

SCREEN_PIXELS = 1000
_ROUNDS = 5
_PATIENCE_SECONDS = 300


def measure(bench: Bench, report: Report) -> None:
    with _server(bench) as address, bp.load(bench.path, device=bench.device) as pool:
        with _attached(address):  # this also waits until all bricks are loaded
            pass
        times = []
        for _ in range(_ROUNDS):
            with _attached(address) as (_, ms):
                times.append(ms)
        report.at_most(
            "Served on this machine: attaching to the first picture", median(times), "ms", 500
        )
        with _attached(address) as (dock, _):
            exact = _steps(dock, pool, 0, 1)[1]
            report.note("Served on this machine: a z step, every voxel", exact, "ms")
        # Without this, the viewer would find the server's memory and go round the link.
        with (
            shaped(address.port) as (port, _),
            patch("napari_brickpool.engine.client.link.attach", lambda offer: None),
            _attached(replace(address, port=port)) as (dock, ms),
        ):
            report.note("Served at 50 Mbit/s: attaching to the first picture", ms, "ms")
            _through_the_link(bench, dock, pool, report)


def _through_the_link(
    bench: Bench, dock: BrickPoolDock, pool: bp.BrickPool, report: Report
) -> None:
    def note(work: str, ms: float, most: float | None) -> None:
        report.at_most(f"Served at 50 Mbit/s: {work}", ms, "ms", most)

    shown, exact = _steps(dock, pool, 0, SCREEN_PIXELS / bench.side)
    note("a z step shows", shown, 150)
    note("a z step is exact on screen", exact, 1000)
    note("a z step is exact in every voxel", _steps(dock, pool, 0, 1)[1], 1000)
    shown, exact = _previews(dock, pool)
    note("a stdev of the whole pool shows", shown, 500)
    note("a stdev of the whole pool is exact", exact, None)
    dock.scene.look_along(2)
    zoom = SCREEN_PIXELS / max(bench.side, bench.depth)
    note("a plane across x is exact on screen", _steps(dock, pool, 2, zoom)[1], 1000)


def _steps(dock: BrickPoolDock, pool: bp.BrickPool, axis: int, zoom: float) -> tuple[float, float]:
    """Time steps of the slider, until a picture of the new plane is in the layer, and is exact."""
    scene, times = dock.scene, []
    ((layer, pixels),) = scene.lazy_layers
    for level in (None, 0):  # this puts the whole plane in view, as there is no canvas to do so
        layer.locked_data_level = level
    scene.viewer.scene.camera.zoom = zoom
    settle(dock)
    tiles: ScreenTiles = scene.engine._tiles
    for _ in range(_ROUNDS):
        QTest.qWait(300)  # or the steps would be a drag
        index = (scene.position[axis] + 1) % pool.shape[axis]
        pixels.awaited.clear()

        def is_shown(index: int = index) -> bool:
            planes = (each.request for each in tiles._kept if each.request.purpose is Purpose.PLANE)
            has_come = any(each.region.ends[axis] == (index, index + 1) for each in planes)
            return has_come and not pixels.is_outdated(Purpose.PLANE)

        started = time.perf_counter()
        scene.viewport.slide(axis, index)
        times.append([_ms_until(each, started) for each in (is_shown, lambda: _is_exact(dock))])
        every = slice(None, None, pixels.screen_step(0, (1, 1, 1)))
        stored = pool.read((*[slice(None)] * axis, index)).squeeze(axis + 1).movedim(0, -1)
        drawn = torch.from_numpy(np.array(layer._slice.image.raw[every, every, :2]))
        check_equal("A served plane", drawn, stored[every, every])
        settle(dock)
    return median([each[0] for each in times]), median([each[1] for each in times])


def _previews(dock: BrickPoolDock, pool: bp.BrickPool) -> tuple[float, float]:
    previewer, times = dock.controllers.previewer, []
    for _ in range(1 + _ROUNDS):  # the first may have to compile
        started = time.perf_counter()
        dock.workspace.edit("preview", statistics=("stdev",))
        shown = _ms_until(lambda: previewer.result is not None, started)
        times.append((shown, _ms_until(lambda: previewer.result.step == 1, started)))
        spread = torch.from_numpy(previewer.layers.all[0].data)
        check_equal("A served stdev", spread, bp.Field(pool).preview("stdev"))
        dock.workspace.edit("preview", statistics=())
        settle(dock)
    return median([each[0] for each in times[1:]]), median([each[1] for each in times[1:]])


def _is_exact(dock: BrickPoolDock) -> bool:
    layers = dock.scene.lazy_layers
    return bool(layers) and not any(Purpose.PLANE in pixels.awaited for _, pixels in layers)


def _ms_until(is_done: Callable[[], bool], started: float) -> float:
    while not is_done():
        QTest.qWait(1)
        if time.perf_counter() - started > _PATIENCE_SECONDS:
            raise TimeoutError("The server gave no picture.")
    return (time.perf_counter() - started) * 1000


@contextmanager
def _attached(address: ServerAddress) -> Iterator[tuple[BrickPoolDock, float]]:
    """Yield a dock on a new connection, and the time from its address to an exact plane."""
    dock = BrickPoolDock(ViewerModel())
    dock.legend.colouring.value = Colouring.RAW  # this one can be checked byte for byte
    started = time.perf_counter()
    dock.open(address.with_token)
    try:
        ms = _ms_until(lambda: _is_exact(dock) or bool(dock.problems.text), started)
        settle(dock)
        yield dock, ms
    finally:
        dock.scene.unload()
        dock.controllers.loader.planner.engine.close(
            *dock.controllers.loader.planner.selection.among
        )
        disconnect_unused()
        dock.deleteLater()


@contextmanager
def _server(bench: Bench) -> Iterator[ServerAddress]:
    command = [
        sys.executable,
        "-m",
        "napari_brickpool",
        "serve",
        bench.path,
        f"--device={bench.device}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield ServerAddress.parse(server.stdout.readline())
        finally:
            server.terminate()
