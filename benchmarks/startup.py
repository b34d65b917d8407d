"""What must answer without importing torch, each in a process of its own."""

import subprocess
import sys
from functools import partial

from benchmarks.bench import Bench
from benchmarks.report import Report
from benchmarks.timing import median_ms

_IS_IT_MINE = "import sys, napari_brickpool.ui.plugin.reader as r; assert r.get_reader(sys.argv[1])"


def without_torch(bench: Bench, report: Report) -> None:
    for work, arguments, limit in (
        ("`brickpool info`", ("-m", "napari_brickpool", "info"), 1000),
        ('The reader\'s "is it mine?"', ("-c", _IS_IT_MINE), None),
    ):
        run = partial(subprocess.run, check=True, capture_output=True, text=True)
        imports = run([sys.executable, "-X", "importtime", *arguments, bench.path]).stderr
        if "torch" in imports.split():
            raise AssertionError(f"{work} imports torch.")
        ms = median_ms(partial(run, [sys.executable, *arguments, bench.path]))
        report.at_most(f"{work} in a new process", ms, "ms", limit, "imports no torch")
