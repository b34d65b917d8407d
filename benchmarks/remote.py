"""A sidecar on a server on loopback, which answers each request 20 ms late."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.request import urlopen

import numpy as np

import napari_brickpool as bp
from benchmarks import first_picture, slow_server
from benchmarks.bench import Bench, check_equal
from benchmarks.report import Report, amount, gb_per_s
from benchmarks.timing import once_ms
from napari_brickpool.cli.converting import run_fetch
from napari_brickpool.io.remote import disk_cache

_BAND = 256


def over_http(bench: Bench, report: Report) -> None:
    depth, middle = min(_BAND, bench.depth), bench.side // 2
    regions = {
        f"a band of {depth} planes": np.s_[:depth],
        "a plane across x": np.s_[:, :, middle : middle + 1],
    }
    with _serving(bench.folder) as (url, scratch):
        address = f"{url}/{bench.path.name}"
        first = first_picture.measure(address, bench.device, until_done=False)["first"]
        report.note("Remote: Load to the first picture", first, "ms")
        for name, roi in regions.items():
            disk_cache.clear()
            _taken(url)
            with bp.load(bench.path, roi=roi, device=bench.device) as local:
                answer, own = local.preview("sum"), local.storage.bricks.slots[:, 1:].nbytes
            for origin in ("", ", from the disk cache"):
                started = time.perf_counter()
                with bp.load(address, roi=roi, device=bench.device) as pool:
                    ms = (time.perf_counter() - started) * 1000
                    check_equal("A remote load", pool.preview("sum"), answer)
                rate = amount(gb_per_s(own, ms) * 1000, "MB/s")
                report.note(f"Remote: {name}{origin}", ms, "ms", rate)
                if not origin:
                    requests, sent = _taken(url)
                    work = f"Remote: {name}, bytes beyond its bricks"
                    report.at_most(work, 100 * (sent / own - 1), "%", 10, f"{requests:,} requests")

        disk_cache.clear()
        options = {"roi": f"0:{depth}", "fit_z": None, "names": [], "force": False}
        with redirect_stdout(sys.stderr):
            ms = once_ms(lambda: run_fetch(address, str(scratch / "band"), **options))
        with bp.load(scratch / "band") as copy, bp.load(bench.path, roi=np.s_[:depth]) as local:
            check_equal("A fetch", copy.preview("sum"), local.preview("sum"))
            rate = amount(gb_per_s(copy.nbytes, ms) * 1000, "MB/s")
        report.note("Remote: `fetch` of that band", ms, "ms", rate)
        disk_cache.clear()


@contextmanager
def _serving(folder: Path) -> Iterator[tuple[str, Path]]:
    """In a process of its own, so that it takes no turns at the GIL."""
    command = [sys.executable, slow_server.__file__, folder]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        TemporaryDirectory(dir=folder) as scratch,
        patch.dict(os.environ, BRICKPOOL_CACHE_DIR=scratch, BRICKPOOL_CACHE_SIZE="", no_proxy="*"),
    ):
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}", Path(scratch)
        finally:
            server.kill()


def _taken(url: str) -> tuple[int, int]:
    """Requests for bricks, and their bytes, since the last call."""
    with urlopen(f"{url}/taken") as reply:
        return int(reply.headers["Requests"]), int(reply.headers["Bytes"])
