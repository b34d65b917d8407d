"""Time and memory follow the stored bricks."""

import tracemalloc
from functools import partial

import numpy as np
import torch

import napari_brickpool as bp
from benchmarks.bench import Bench
from benchmarks.loading import load_ms, warm_cache
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms
from benchmarks.volumes import BRICK, volume
from napari_brickpool.core.sizes import MIB


def other_sizes(bench: Bench, report: Report) -> None:
    tenth = bench.depth // 10
    cases = {
        "Full size": (bench.path, None),
        "A tenth of z, as a region": (bench.path, np.s_[:tenth]),
        "1% occupied": (volume(bench.folder, bench.depth, bench.side, occupancy=0.01), None),
    }
    for name, (path, roi) in cases.items():
        layers = None if roi is None else -(-tenth // BRICK)
        stored = 2 * BRICK**3 * np.count_nonzero(np.load(path / "table.npy")[:layers])
        warm_cache(path)
        tracemalloc.start()
        before = _allocated(bench)
        with bp.load(path, roi=roi, device=bench.device) as pool:
            taken = _allocated(bench) - before
            tracemalloc.stop()
            preview = partial(pool.preview, "stdev")
            preview()
            held = f"takes {amount(taken / MIB, 'MiB')} for {amount(stored / MIB, 'MiB')} of bricks"
            stdev = median_ms(preview)
        report.note(f"{name}: load", load_ms(bench, path, roi), "ms", held)
        report.note(f"{name}: stdev along z", stdev, "ms")


def _allocated(bench: Bench) -> int:
    return torch.cuda.memory_allocated() if bench.is_cuda else tracemalloc.get_traced_memory()[0]
