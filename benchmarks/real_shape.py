"""Load, slice and preview a sidecar the size of Scroll 1's normals, checking every answer.

    python benchmarks/real_shape.py FOLDER [--depth 4737] [--device auto]

The sidecar (10 GiB at full depth) is written to FOLDER unless it is there already.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from napari.components import ViewerModel
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from scroll_sized import BRICK, PlainReader, write

import napari_brickpool as bp
from napari_brickpool.analysis.rendering import preview_pictures
from napari_brickpool.fields.colouring import Colouring
from napari_brickpool.ui.dock import BrickPoolDock

REPEATS = 7
RNG = np.random.default_rng(0)


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - started) * 1000


def median_ms(work: Callable[[], object]) -> float:
    work()  # compiles
    return statistics.median(milliseconds(work) for _ in range(REPEATS))


def time_loads(folder: Path, device: str) -> None:
    for channel in folder.glob("*.u8"):
        with channel.open("rb") as file:
            while file.read(2**24):  # warms the page cache
                pass
    load, pools, times = bp.load, [], []
    if torch.cuda.is_available():
        torch.zeros(1, device="cuda")
    for _ in range(1 + REPEATS):
        times.append(milliseconds(lambda: pools.append(load(folder, device=device))))
        pools.pop().close()
    print(f"load: first {times[0]:.0f} ms, repeated {statistics.median(times[1:]):.0f} ms")


def check_gather(pool: bp.BrickPool, plain: PlainReader) -> None:
    points = RNG.integers(0, pool.shape, (2_000_000, 3))
    np.testing.assert_array_equal(pool.gather(points).cpu(), plain.at(*points.T).T)
    offsets = plain.table[*(points // BRICK).T].astype(np.int64) * BRICK**3
    print(f"gather: equal at {len(points):,} points, {(offsets >= 2**32).sum():,} past offset 2^32")


def time_previews(pool: bp.BrickPool, plain: PlainReader, axis: int) -> None:
    """Whole-volume previews. 200 of their columns are checked."""
    position = [RNG.integers(0, side, (200, 1)) for side in pool.shape]
    position[axis] = np.arange(pool.shape[axis])[None]
    stored = plain.at(*np.broadcast_arrays(*position))
    pixels = tuple(position[other][:, 0] for other in range(3) if other != axis)
    valid = stored.any(0)
    values = np.ma.array(stored.astype(np.int64), mask=np.broadcast_to(~valid, stored.shape))
    expected = {
        "max": values.max(-1).filled(0),
        "sum": values.sum(-1).filled(0),
        "mean": values.mean(-1).filled(np.nan),
        "stdev": values.std(-1).filled(np.nan),
        "count": values.count(-1),
    }
    times = {}
    for name, answer in expected.items():
        preview = partial(pool.preview, name, axis=axis)
        np.testing.assert_allclose(preview().cpu().numpy()[:, *pixels], answer, rtol=2e-7)
        times[name] = median_ms(preview)

    x, y = (stored - 128.0) / 127
    vectors = np.stack((np.sqrt(np.maximum(1 - x * x - y * y, 0)), y, x))
    vectors *= valid / np.linalg.norm(vectors, axis=0)
    count = np.where(valid.any(-1), valid.sum(-1), np.nan)
    largest = np.linalg.eigvalsh(np.einsum("ipk,jpk->pij", vectors, vectors))[:, -1] / count
    spread = np.degrees(np.arcsin(np.sqrt(np.clip(1 - largest, 0, 1))))
    normals = partial(bp.Field(pool).preview, axis=axis)
    np.testing.assert_allclose(normals("stdev").cpu().numpy()[pixels], spread, atol=0.1)
    times["mean axis"] = median_ms(partial(normals, "mean"))
    times["spread"] = median_ms(partial(normals, "stdev"))
    print(
        f"along {'zyx'[axis]}:", ", ".join(f"{name} {ms:.1f}" for name, ms in times.items()), "ms"
    )


def time_the_dock(folder: Path, device: str, plain: PlainReader) -> None:
    """The same through the dock and its layers, with no canvas."""
    viewer = ViewerModel()
    dock = BrickPoolDock(viewer)
    dock.previewing.legend.colouring.value = Colouring.RAW
    dock.open(folder, device=device)
    while dock.busy:
        QTest.qWait(5)
    print("dock:", dock.problems.text or dock.loading.progress.status.value)
    full = viewer.layers[0].data[0]
    for axis, side in enumerate(full.shape[:3]):
        index = side - 40 if axis == 0 else side // 2
        plane = full[(slice(None),) * axis + (index,)]
        position = list(np.indices(plane.shape[:2]))
        position.insert(axis, np.full(plane.shape[:2], index))
        stored = np.moveaxis(np.asarray(plane)[..., :2], -1, 0)
        np.testing.assert_array_equal(stored, plain.at(*position))
        print(f"layer plane across {'zyx'[axis]}: equal, {median_ms(plane.__array__):.1f} ms")
    field = dock.scene.fields[0].field
    for name in ("max", "sum", "mean", "stdev"):
        whole = partial(preview_pictures, field, name, 0, None, Colouring.DIRECTION)
        print(f"{name} along z, coloured or with contrast, on the host: {median_ms(whole):.1f} ms")
    viewer.layers.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--depth", type=int, default=4737)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        write(arguments.folder, arguments.depth)
    plain = PlainReader(arguments.folder)

    time_loads(arguments.folder, arguments.device)
    with bp.load(arguments.folder, device=arguments.device) as pool:
        hardware = torch.cuda.get_device_name(pool.device) if pool.device.type == "cuda" else ""
        print(pool, hardware, f"{os.cpu_count()} cores, {pool.backend}, torch {torch.__version__}")
        check_gather(pool, plain)
        for axis in range(3):
            time_previews(pool, plain, axis)
    application = QApplication(["benchmark", "-platform", "offscreen"])
    time_the_dock(arguments.folder, arguments.device, plain)
    application.quit()


if __name__ == "__main__":
    main()
