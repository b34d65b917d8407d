"""Dense uint16 and float32 arrays: their load, their previews, and a live mean on a layer."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import psutil
import torch
from napari.components import ViewerModel
from numpy.typing import NDArray
from torch import Tensor

import napari_brickpool as bp
from benchmarks import ceilings
from benchmarks.bench import Bench, check_equal
from benchmarks.in_napari import SLAB, settle
from benchmarks.previews import STATISTICS
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms, once_ms
from benchmarks.volumes import BRICK
from napari_brickpool.core.sizes import MIB, format_size
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

_ROWS_CHECKED = 4
_ROWS_AT_ONCE = 8
"""NumPy and torch widen their input for a stdev. On the CPU they are fastest in such slabs."""
_ROWS_ON_A_CARD = 256
_LAYER_DEPTH = 128


def random_stack(shape: tuple[int, ...], dtype: str, device: torch.device) -> NDArray[Any]:
    """Give whole numbers over all of uint16's range, or floats from 0 to 65,536."""
    stack, generator = np.empty(shape, dtype), torch.Generator(device).manual_seed(0)
    for plane in stack:
        values = torch.rand(plane.shape, generator=generator, device=device)
        plane[...] = values.mul_(2**16).cpu().numpy()
    return stack


def previews(bench: Bench, report: Report) -> None:
    for dtype in ("uint16", "float32"):
        bricks = (bench.stored_bytes / np.dtype(dtype).itemsize) ** (1 / 3) / BRICK
        stack = random_stack((max(round(bricks), 1) * BRICK,) * 3, dtype, bench.device)
        ceiling = "memory", ceilings.read_bandwidth(bench.device, stack.nbytes)
        with _timed_load(bench, stack, report) as pool:
            times = {}
            for axis, along in enumerate("zyx"):
                rows = np.moveaxis(stack, axis, 0)[:, -_ROWS_CHECKED:].astype(np.float64)
                for name in STATISTICS:
                    work = f"{dtype}: {name} along {along}"
                    preview = partial(pool.preview, name, axis=axis)
                    answer = torch.from_numpy(_function(np, name)(rows, 0))
                    check_equal(work, preview()[0, -_ROWS_CHECKED:].double(), answer)
                    times[work] = median_ms(preview)
                    goal = bench.target(cuda=0.8, cpu=0.5)
                    report.share(work, times[work], stack.nbytes, ceiling, goal)
        # torch has no reductions for uint16. The same bits as int16 are as much work.
        dense = torch.from_numpy(stack.view(dtype.removeprefix("u"))).to(bench.device)
        for name in STATISTICS:
            rivals = {"dense torch": partial(_by_torch, name, dense)}
            if not bench.is_cuda:
                rivals["NumPy"] = partial(_by_numpy, name, stack)
            for rival, work in rivals.items():
                title = f"{dtype}: {name} along z"
                report.faster(title, times[title], rival, median_ms(work), None)
        del stack, dense, rivals, work, rows


def _timed_load(bench: Bench, stack: NDArray[Any], report: Report) -> bp.BrickPool:
    process, sizes, pools = psutil.Process(), [], []
    load = partial(bp.load, device=bench.device)
    load(stack[:1]).close()
    before = process.memory_info().rss
    note_size = lambda *_: sizes.append(process.memory_info().rss)  # noqa: E731
    ms = once_ms(lambda: pools.append(load(stack, progress=note_size)))
    added = max(sizes) - before - (pools[0].nbytes if bench.device.type == "cpu" else 0)
    work = f"{stack.dtype}: load an array of {format_size(stack.nbytes)}"
    report.note(work, ms, "ms", f"a pool of {amount(pools[0].nbytes / MIB, 'MiB')}")
    limit = bench.target(cuda=1024, cpu=256)
    report.at_most(f"{work}, host memory beside the pool", max(added, 0) / MIB, "MiB", limit)
    return pools[0]


def _function(library: Any, name: str) -> Callable[..., Any]:
    return getattr(library, {"max": "amax", "stdev": "std"}.get(name, name))


def _by_numpy(name: str, stack: NDArray[Any]) -> list[NDArray[Any]]:
    starts = range(0, stack.shape[1], _ROWS_AT_ONCE)
    return [_function(np, name)(stack[:, y : y + _ROWS_AT_ONCE], 0) for y in starts]


def _by_torch(name: str, dense: Tensor) -> list[Tensor]:
    rows = _ROWS_AT_ONCE if dense.is_cpu else _ROWS_ON_A_CARD
    slabs = [dense] if name == "max" else dense.split(rows, 1)
    if name in ("mean", "stdev"):
        return [_function(torch, name)(each.float(), 0) for each in slabs]
    return [_function(torch, name)(each, 0) for each in slabs]


def live_mean(bench: Bench, report: Report) -> None:
    """Move the slider over a thick slice of a uint16 layer, with the dock and without it."""
    stack = random_stack((_LAYER_DEPTH, bench.side, bench.side), "uint16", bench.device)
    peer, ours = ViewerModel(), ViewerModel()
    for viewer in (peer, ours):
        viewer.add_image(stack, contrast_limits=(0, 2**16))
    dock = BrickPoolDock(ours)
    dock.open(ours.layers[0], device=str(bench.device))
    settle(dock)
    peer.layers[0].projection_mode = "mean"
    dock.workspace.edit("preview", statistics=("mean",), is_live=True)
    for viewer in (peer, ours):
        viewer.dims.margin_left, viewer.dims.margin_right = (SLAB // 2, 0, 0), (SLAB // 2 - 1, 0, 0)

    def step(viewer: ViewerModel, positions: Any) -> None:
        viewer.dims.set_point(0, next(positions))
        settle(dock)

    # On a CPU, just reading the planes of a jump takes most of a tenth of napari's time.
    moves = (1, "a step of one plane", 10), (SLAB, "a jump", bench.target(cuda=10))
    for stride, move, goal in moves:
        places = range(SLAB // 2, _LAYER_DEPTH - SLAB // 2 + 1, stride)
        steps = [partial(step, viewer, cycle(places)) for viewer in (ours, peer)]
        for each in steps * 2:
            each()
        work = f"In napari: a live {SLAB}-deep mean of a uint16 layer, {move}"
        theirs = torch.tensor(peer.layers[0]._slice.image.raw.astype(np.float64))
        check_equal(work, torch.from_numpy(ours.layers[1].data), theirs)
        ms, peer_ms = map(median_ms, steps)
        report.faster(work, ms, "napari's own", peer_ms, goal)
    dock.scene.unload()
    dock.deleteLater()
