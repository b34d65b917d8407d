"""What a user waits for with empty caches. Each figure comes from a process of its own."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

import napari_brickpool as bp
from benchmarks import in_napari
from benchmarks.bench import Bench
from benchmarks.report import Report, amount
from benchmarks.timing import once_ms
from napari_brickpool.kernels.dispatch import WAIT_VARIABLE
from napari_brickpool.model.queries.viewing import Preview
from napari_brickpool.model.statistics import OF_SCALARS, STATISTICS

_BARE = """
import sys, torch, napari, numpy
viewer = napari.Viewer()
viewer.window.resize(1440, 900)
viewer.add_image(numpy.random.rand(512, 512))
viewer.screenshot(sys.argv[1], canvas_only=False, flash=False)
viewer.close()
"""
_XVFB = "xvfb-run", "-a", "-s", "-screen 0 1920x1200x24"
_REST_MS = 5000


def demo(bench: Bench, report: Report) -> None:
    if shutil.which(_XVFB[0]) is None:
        return
    rounds = []
    for _ in range(bench.rounds):
        with TemporaryDirectory(dir=bench.folder) as folder:
            ours = "-m", "napari_brickpool", "demo", "--device", "cpu", "--screenshot"
            commands = ("-c", _BARE, f"{folder}/a.png"), *[(*ours, f"{folder}/b.png")] * 2
            rounds.append([_run([*_XVFB, sys.executable, *each], folder)[0] for each in commands])
    bare, first, second = np.median(rounds, axis=0).tolist()
    for name, ms, most in (("with empty caches", first, 3), ("a second run", second, 1.8)):
        work = f"`brickpool demo --screenshot`, {name}"
        report.times(work, ms, "torch and napari with one picture", bare, most)


def previews(bench: Bench, report: Report) -> None:
    def measured(*arguments: str) -> dict[str, float]:
        command = sys.executable, "-m", __spec__.name, str(bench.path), str(bench.device)
        with TemporaryDirectory(dir=bench.folder) as folder:
            return json.loads(_run([*command, *arguments], folder)[1])

    scripts = measured("max") | measured("stdev")
    cases = [("a script's first preview", scripts, 1000)]
    if bench.is_cuda:
        cases.append(("a first preview in the dock, 5 s after the load", measured("dock"), 300))
    for work, times, limit in cases:
        worst, usual = max(times, key=times.__getitem__), float(np.median([*times.values()]))
        text = f"the worst of {len(times)}: {worst}; median {amount(usual, 'ms')}"
        report.at_most(f"Empty caches: {work}", times[worst], "ms", bench.target(cuda=limit), text)


def _run(command: list[str], caches: str) -> tuple[float, str]:
    """Give a command's time and output. Then end its compilers, which would slow the next one."""
    names = "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR"
    own = dict.fromkeys(names, caches) | {WAIT_VARIABLE: "", "QT_QPA_PLATFORM": "xcb"}
    started, root = time.perf_counter(), Path(__file__).parent.parent
    output = subprocess.check_output(command, env=os.environ | own, cwd=root, text=True)
    ms = 1000 * (time.perf_counter() - started)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_compiler = "compiler_process" in "".join(process.cmdline())
            if is_compiler and process.environ().get(names[0]) == caches:
                process.kill()
    return ms, output


def _in_the_dock(path: Path, device: torch.device) -> dict[str, float]:
    _application, times = QApplication(["benchmark", "-platform", "offscreen"]), {}
    with in_napari.opened(path, device) as dock:
        QTest.qWait(_REST_MS)
        (loaded,) = dock.scene.fields
        # The likeliest are compiled first, so these go the other way round.
        for axis, name in reversed([*product(range(3), STATISTICS)]):
            if name not in OF_SCALARS:
                query = Preview((loaded.ref,), (name,), axis, loaded.region.ends[axis])
                times[f"{name} along {'zyx'[axis]}"] = once_ms(partial(loaded.engine.run, query))
    return times


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.first_use", description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("device", type=torch.device)
    parser.add_argument("what", help='a statistic for a script to preview, or "dock"')
    given = parser.parse_args()
    if given.what == "dock":
        return print(json.dumps(_in_the_dock(given.path, given.device)))
    field = bp.Field(bp.load(given.path, device=given.device))
    print(json.dumps({given.what: once_ms(partial(field.preview, given.what))}))


if __name__ == "__main__":
    main()
