"""From Load to the first exact plane. Run as a program, so that the load is a process's first."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from napari.components import ViewerModel
from qtpy.QtWidgets import QApplication

from benchmarks.bench import Bench, check_equal
from benchmarks.in_napari import field_of, settle
from benchmarks.loading import warm_cache
from benchmarks.report import Report, amount
from napari_brickpool.model.queries.viewing import Purpose
from napari_brickpool.ui.docks.main.dock import BrickPoolDock


def in_new_process(bench: Bench, report: Report) -> None:
    warm_cache(bench.path)
    times = measure(str(bench.path), bench.device)
    resident = f"resident after {amount(times['all'], 'ms')}"
    report.at_most("Load to the first picture", times["first"], "ms", 1000, resident)


def measure(path: str, device: torch.device, *, until_done: bool = True) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, path, "--device", str(device)]
    command += ["--until-done"] * until_done
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))


def is_drawn(dock: BrickPoolDock) -> bool:
    layers = dock.scene.lazy_layers
    return bool(layers) and not any(Purpose.PLANE in pixels.awaited for _, pixels in layers)


def _press_load(dock: BrickPoolDock, path: str, device: str, paint: Any) -> float:
    dock.workspace.device = device
    dock.controllers.loader.open((path,), then_load=False)
    settle(dock)
    started = time.perf_counter()
    dock.controllers.loader.load()
    while not is_drawn(dock):
        QApplication.processEvents()
        time.sleep(0.001)
        if dock.problems.text:
            raise RuntimeError(dock.problems.text)
    paint()
    return started


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.first_picture", description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--window", action="store_true", help="paint it in a real window")
    parser.add_argument("--until-done", action="store_true", help="also wait for all bricks")
    arguments = parser.parse_args()
    if arguments.window:
        import napari

        viewer = napari.Viewer()
        viewer.window.resize(1280, 800)
        dock = viewer.window.add_plugin_dock_widget("napari-brickpool", "Brick pool")[1]
    else:
        _application = QApplication(["benchmark", "-platform", "offscreen"])
        dock = BrickPoolDock(viewer := ViewerModel())

    def paint() -> None:
        if arguments.window:
            viewer.window._qt_viewer.canvas.native.repaint()

    started = _press_load(dock, arguments.path, arguments.device, paint)
    times = {"first": (time.perf_counter() - started) * 1000}
    layer, z = viewer.layers[0], dock.scene.position[0]
    first = np.array(layer._slice.image.raw)
    if arguments.until_done:
        settle(dock)
        times["all"] = (time.perf_counter() - started) * 1000
    if not arguments.window:
        pool, steps = (
            field_of(dock.scene.fields[0]).pool,
            [p.step for p in layer.data[1].picks[1:3]],
        )
        has_data = pool.read((z, *(slice(None, None, step) for step in steps))).any(0)[0]
        shown = first[..., 3] == 255 if layer.rgb else np.isfinite(first)
        check_equal("The first picture", torch.from_numpy(shown), has_data)
    print(json.dumps(times))
    dock.scene.unload()


if __name__ == "__main__":
    main()
