"""Measure this machine's ceilings, the baselines and the product, and check that they agree."""

import argparse
import json
import os
import platform
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch
from qtpy.QtWidgets import QApplication

import napari_brickpool as bp
from benchmarks import (
    arrays,
    casting,
    dragging,
    first_picture,
    first_use,
    in_napari,
    indexing,
    loading,
    packing,
    paging,
    peer,
    previews,
    remote,
    sampling,
    scaling,
    serving,
    solvers,
    startup,
    three_planes,
)
from benchmarks.bench import Bench
from benchmarks.plain import PlainPool
from benchmarks.report import Report
from benchmarks.volumes import BRICK
from napari_brickpool.core.sizes import format_size
from napari_brickpool.engine.user_files.settings import FILE_VARIABLE
from napari_brickpool.kernels.dispatch import WAIT_VARIABLE
from napari_brickpool.pool.devices import resolve_device

FULL_DEPTH, SHALLOW_DEPTH = 4737, 512


def run(bench: Bench) -> Report:
    """Needs a Qt application."""
    os.environ[FILE_VARIABLE] = str(bench.folder / "settings.json")  # not the user's own
    os.environ[WAIT_VARIABLE] = "1"  # torch must not stand in for what is being timed
    torch.zeros(1, device=bench.device)  # starts CUDA
    report = Report(bench.device.type, _setting(bench))
    loading.warm(bench, report)
    loading.checksums(bench, report)
    loading.cold(bench, report)
    plain = PlainPool(bench.path, bench.device)
    with bp.load(bench.path, device=bench.device) as pool:
        report.setting += f" {pool.backend.title()} kernels."
        previews.against_bandwidth(bench, pool, plain, report)
        previews.against_plain(bench, pool, plain, report)
        previews.against_dense(bench, pool, plain, report)
        previews.with_a_mask(bench, pool, report)
        dragging.slabs(bench, pool, report)
        indexing.gathers(bench, pool, plain, report)
        indexing.planes(bench, pool, plain, report)
        sampling.oblique_planes(bench, pool, plain, report)
        casting.whole_pool(bench, pool, report)
    with in_napari.opened(bench.path, bench.device) as dock:
        in_napari.coloured_planes(bench, dock, plain, report)
        three_planes.moves(bench, dock, plain, report)
        del plain.slots  # a library's look at the stack can keep `plain` itself alive
        in_napari.whole_previews(bench, dock, report)
        in_napari.live_slabs(bench, dock, report)
        in_napari.memory_growth(bench, dock, report)
    first_picture.in_new_process(bench, report)
    dragging.oblique_plane(bench, report)
    casting.turning(bench, report)
    first_use.previews(bench, report)
    remote.over_http(bench, report)
    serving.measure(bench, report)
    scaling.other_sizes(bench, report)
    arrays.previews(bench, report)
    arrays.live_mean(bench, report)
    solvers.measure(bench, report)
    packing.against_reading(bench, report)
    paging.under_a_budget(bench, report)
    if bench.device.type == "cpu":
        peer.against_tensorstore(bench, report)
        startup.without_torch(bench, report)
        first_use.demo(bench, report)
    return report


def _setting(bench: Bench) -> str:
    processor = platform.processor()
    with suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    card = f"{torch.cuda.get_device_name(bench.device)}, " if bench.is_cuda else ""
    return (
        f"{card}{os.cpu_count()} cores of {processor}, torch {torch.__version__}. "
        f"{bench.depth} x {bench.side} x {bench.side} voxels, "
        f"{format_size(bench.stored_bytes)} stored."
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda:1, ...")
    depths = f"z planes: {FULL_DEPTH} on CUDA, else {SHALLOW_DEPTH}"
    parser.add_argument("--depth", type=int, help=depths)
    steps = "slider steps and previews in the test of growth (default: %(default)s)"
    parser.add_argument("--steps", type=int, default=Bench.steps, help=steps)
    kept = "keeps the volumes for the next run, and gets the JSON (default: %(default)s)"
    parser.add_argument("--folder", type=Path, default=Path(".benchmark"), help=kept)
    arguments = parser.parse_args()
    # A part-filled layer of bricks would count as read.
    if arguments.depth not in (None, FULL_DEPTH, *range(BRICK, FULL_DEPTH, BRICK)):
        parser.error(f"--depth must be {FULL_DEPTH}, or a smaller multiple of {BRICK}.")
    try:
        device = resolve_device(arguments.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        depth = arguments.depth or (FULL_DEPTH if device.type == "cuda" else SHALLOW_DEPTH)
        _application = QApplication(["benchmark", "-platform", "offscreen"])
        report = run(
            Bench(arguments.folder.absolute(), device, depth, steps=max(arguments.steps, 1))
        )
    except (bp.BrickpoolError, OSError) as error:
        parser.exit(1, f"{error}\n")
    saved = arguments.folder / f"{report.device}.json"
    saved.write_text(json.dumps(asdict(report), indent=1))
    print(report.markdown(), f"\nThe same as JSON: {saved}", sep="\n")


if __name__ == "__main__":
    main()
