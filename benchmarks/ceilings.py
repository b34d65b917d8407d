"""What the machine can do at best, in GB/s."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.report import gb_per_s
from benchmarks.timing import median_ms, once_ms
from napari_brickpool.core.sizes import MIB

_BLOCK, _READERS = 16 * MIB, 16


def read_bandwidth(device: torch.device, nbytes: int) -> float:
    """The best of torch's reductions over one flat buffer of random bytes."""
    count = min(nbytes, 4096 * MIB) // 8 * 2
    if device.type == "cpu":  # on huge pages, as the pool is
        floats = torch.from_numpy(np.random.default_rng(0).random(count, np.float32))
    else:
        floats = torch.rand(count, device=device)
    works = floats.sum, floats.amax, floats.view(torch.int64).sum, floats.view(torch.int32).amax
    return gb_per_s(floats.nbytes, min(map(median_ms, works)))


def pinned_link(device: torch.device) -> float:
    pinned = torch.randint(256, (256 * MIB,), dtype=torch.uint8).pin_memory()
    target = pinned.to(device)
    return gb_per_s(pinned.nbytes, median_ms(partial(target.copy_, pinned, non_blocking=True)))


def file_rate(files: list[Path], *, direct: bool) -> float:
    """Parallel reads that go nowhere: from the page cache, or with `direct` from the disk."""
    blocks = [(file, at) for file in files for at in range(0, file.stat().st_size, _BLOCK)]
    buffers = [mmap.mmap(-1, _BLOCK, mmap.MAP_PRIVATE) for _ in range(_READERS)]  # page-aligned
    for buffer in buffers:
        buffer.write(bytes(_BLOCK))
    handles = {file: os.open(file, os.O_RDONLY | (os.O_DIRECT if direct else 0)) for file in files}

    def read_share(reader: int) -> None:
        for file, at in blocks[reader::_READERS]:
            os.preadv(handles[file], [buffers[reader]], at)

    try:
        with ThreadPoolExecutor(_READERS) as executor:
            ms = once_ms(lambda: list(executor.map(read_share, range(_READERS))))
    finally:
        for handle in handles.values():
            os.close(handle)
    return gb_per_s(sum(file.stat().st_size for file in files), ms)
