"""Loads: a process's first, a repeat, what checksums add, and one from a cold cache."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch

import napari_brickpool as bp
from benchmarks import ceilings
from benchmarks.bench import Bench
from benchmarks.plain import PlainPool
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms, once_ms
from benchmarks.volumes import BRICK, channel_files
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.sidecar.meta import EXTRAS
from napari_brickpool.io.sidecar.reader import COORDS, META, TABLE
from napari_brickpool.kernels.dispatch import choose_backend

_PAIRS_OF_LOADS = 11


def warm(bench: Bench, report: Report) -> None:
    """Must come before any other load, or pinning, in the process."""
    warm_cache(bench.path)
    if bench.is_cuda:
        start = once_ms(lambda: _start_checksums(bench))
        report.note("Load: starting Triton, once in a process", start, "ms")
    process, load = psutil.Process(), bp.load
    before = process.memory_info().rss
    first = load_ms(bench, bench.path, repeat=False)
    sizes = []
    with load(
        bench.path, device=bench.device, progress=lambda *_: sizes.append(process.memory_info().rss)
    ) as pool:
        added = max(sizes) - before - (pool.nbytes if bench.device.type == "cpu" else 0)
    repeat = load_ms(bench, bench.path)
    plain = median_ms(lambda: PlainPool(bench.path, bench.device))

    report.faster("Load, a process's first", first, "plain indexing", plain, bench.target(cuda=8))
    report.faster("Load, repeated", repeat, "plain indexing", plain, bench.target(cuda=15))
    if bench.is_cuda:
        link = "pinned link", ceilings.pinned_link(bench.device)
        report.share("Load, repeated", repeat, bench.stored_bytes, link, 0.6)
    if hasattr(os, "preadv"):
        rate = max(ceilings.file_rate(channel_files(bench.path), direct=False) for _ in range(3))
        report.share("Load, repeated", repeat, bench.stored_bytes, ("page cache", rate), None)
    report.at_most("Load, host memory beside the pool", added / MIB, "MiB", bench.target(cuda=1024))


def _start_checksums(bench: Bench) -> None:
    if sum_slots := choose_backend("auto", bench.device).kernels.checksums:
        slots = torch.zeros((1, 1, BRICK**3), dtype=torch.uint8, device=bench.device)
        sum_slots(slots, np.zeros(1, np.int32))


def checksums(bench: Bench, report: Report) -> None:
    """Time loads with and without checksums in turn, so that both meet the same machine."""
    with TemporaryDirectory(dir=bench.folder) as folder:
        unchecked = _without_checksums(bench.path, Path(folder))
        pairs = [
            [load_ms(bench, path, repeat=False) for path in (bench.path, unchecked)]
            for _ in range(_PAIRS_OF_LOADS)
        ]
    checked_ms, unchecked_ms = np.median(pairs, axis=0).tolist()
    against = f"{amount(checked_ms, 'ms')} with them, {amount(unchecked_ms, 'ms')} without"
    cost, limit = 100 * (checked_ms / unchecked_ms - 1), bench.target(cuda=15, cpu=30)
    report.at_most("Load, repeated: what checksums add", cost, "%", limit, against)


def _without_checksums(sidecar: Path, folder: Path) -> Path:
    """The same files, as another packer would describe them."""
    for file in (*channel_files(sidecar), sidecar / TABLE, sidecar / COORDS):
        (folder / file.name).symlink_to(file)
    meta = json.loads((sidecar / META).read_text())
    del meta[EXTRAS]
    (folder / META).write_text(json.dumps(meta))
    return folder


def cold(bench: Bench, report: Report) -> None:
    """Only Linux lets a user empty the cache for a file."""
    if not hasattr(os, "posix_fadvise"):
        return
    files = channel_files(bench.path)
    drop_cache(bench.path)
    ms = load_ms(bench, bench.path, repeat=False)  # first: the disk may have a cache of its own
    try:
        disk = ceilings.file_rate(files, direct=True)
    except OSError:  # not a disk
        return
    report.share("Load, cold", ms, bench.stored_bytes, ("disk", disk), None)


def load_ms(bench: Bench, path: Path, roi: slice | None = None, *, repeat: bool = True) -> float:
    """Opening, checking and allocating are included. Closing is not."""
    pools: list[bp.BrickPool] = []

    def load() -> None:
        pools.append(bp.load(path, roi=roi, device=bench.device))

    def close() -> None:
        pools.pop().close()

    first = once_ms(load)
    close()
    return median_ms(load, close) if repeat else first


def drop_cache(path: Path) -> None:
    for channel in channel_files(path):
        with channel.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm_cache(path: Path) -> None:
    buffer = bytearray(MIB)
    for channel in channel_files(path):
        with channel.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
