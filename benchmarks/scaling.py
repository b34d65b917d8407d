"""Time and memory follow the stored bricks."""

from functools import partial

import numpy as np

import napari_brickpool as bp
from benchmarks.bench import MIB, Bench
from benchmarks.loading import load_ms, warm_cache
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms
from benchmarks.volumes import stored_bytes, volume


def other_sizes(bench: Bench, report: Report) -> None:
    tenth = bench.depth // 10
    cases = {
        "Full size": (bench.path, None),
        "A tenth of z, as a region": (bench.path, np.s_[:tenth]),
        "1% occupied": (volume(bench.folder, bench.depth, bench.side, occupancy=0.01), None),
    }
    for name, (path, roi) in cases.items():
        warm_cache(path)
        with bp.load(path, roi=roi, device=bench.device) as pool:
            preview = partial(pool.preview, "stdev")
            preview()
            held = f"holds {amount(pool.nbytes / MIB, 'MiB')}"
            if roi is None:
                held += f" for {amount(stored_bytes(path) / MIB, 'MiB')} stored"
            stdev = median_ms(preview)
        report.note(f"{name}: load", load_ms(bench, path, roi), "ms", held)
        report.note(f"{name}: stdev along z", stdev, "ms")
