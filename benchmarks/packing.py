"""Packing a Zarr store, against tensorstore merely reading it."""

import os
import shutil
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tensorstore
import torch
from numpy.typing import NDArray

import napari_brickpool as bp
from benchmarks.bench import Bench, check_equal
from benchmarks.plain import PlainPool
from benchmarks.report import Report, gb_per_s
from benchmarks.timing import median_ms
from benchmarks.volumes import BRICK, stored_bytes, volume
from napari_brickpool.convert.sample import synthetic_scroll

_DEEPEST = 512
_TARGET = 0.7


def against_reading(bench: Bench, report: Report) -> None:
    """The store has the benchmark's bricks, filled with the sample's normals, which compress."""
    shape = min(bench.depth, _DEEPEST), bench.side, bench.side
    table = np.load(volume(bench.folder, shape[0], bench.side) / "table.npy") != 0
    path, out = bench.folder / f"nx-{shape[0]}x{bench.side}.zarr", bench.folder / "packed"
    store = _store(path, shape, table)
    pack, remove = partial(bp.pack, path, out), partial(shutil.rmtree, out, ignore_errors=True)
    warnings.filterwarnings("ignore", ".*were 0, and are now no data")
    remove()
    pack()
    packed, nbytes = PlainPool(out, torch.device("cpu")).dense()[0], stored_bytes(out)
    for z in range(0, shape[0], BRICK):
        slab = slice(z, min(z + BRICK, shape[0]))
        check_equal("Packing", packed[slab], torch.from_numpy(store[slab].read().result()))
    remove()
    ms = median_ms(pack, remove, patience_ms=10_000)
    work = f"Pack {nbytes / 2**20:,.0f} MiB from Zarr"
    write_ms = median_ms(partial(_write, out, nbytes), out.unlink)
    report.share(
        work, ms, nbytes, ("writing and syncing as much", gb_per_s(nbytes, write_ms)), None
    )
    for rival, boxes in (
        ("tensorstore reading all of it", _slabs(table)),
        ("tensorstore reading its chunks alone", _rows(table)),
    ):
        read_ms = median_ms(partial(_read, store, list(boxes)), patience_ms=10_000)
        ceiling = rival, gb_per_s(nbytes, read_ms)
        report.share(work, ms, nbytes, ceiling, _TARGET)


Box = tuple[slice, ...]


def _slabs(table: NDArray[np.bool_]) -> Iterator[list[Box]]:
    return ([(slice(z, z + 1),)] for z in range(len(table)))


def _rows(table: NDArray[np.bool_]) -> Iterator[list[Box]]:
    """For each layer of bricks, its rows from the first chunk to the last."""
    for z, layer in enumerate(table):
        rows = ((y, np.flatnonzero(row)) for y, row in enumerate(layer) if row.any())
        yield [(slice(z, z + 1), slice(y, y + 1), slice(x[0], x[-1] + 1)) for y, x in rows]


def _voxels(store: tensorstore.TensorStore, box: Box) -> tensorstore.TensorStore:
    sides = zip(box, store.shape, strict=False)
    return store[tuple(slice(s.start * BRICK, min(s.stop * BRICK, side)) for s, side in sides)]


def _read(store: tensorstore.TensorStore, layers: list[list[Box]]) -> None:
    for boxes in layers:
        for read in [_voxels(store, box).read() for box in boxes]:
            read.result()


def _write(path: Path, nbytes: int) -> None:
    block = os.urandom(2**20)
    with path.open("wb", buffering=0) as file:
        for _ in range(0, nbytes, len(block)):
            file.write(block)
        os.fsync(file.fileno())


def _store(path: Path, shape: tuple[int, ...], table: NDArray[np.bool_]) -> tensorstore.TensorStore:
    """As the scrolls' own: Blosc with zstd, 32³ chunks in nested folders."""
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(path)}}
    if not (path / "complete").exists():
        metadata = {
            "chunks": [BRICK] * 3,
            "dtype": "|u1",
            "fill_value": 0,
            "compressor": {"id": "blosc", "cname": "zstd"},
            "dimension_separator": "/",
        }
        options = {"create": True, "delete_existing": True, "shape": shape}
        context = {"context": {"file_io_sync": False}, "metadata": metadata}
        store = tensorstore.open(spec | context, **options).result()
        z, y, x = np.ogrid[:BRICK, :BRICK, : shape[2]]
        coordinates = (axis.astype(np.float32) for axis in (z, y + 140, x % 400 + 90))
        nx = synthetic_scroll.encode(synthetic_scroll.truth(*coordinates))[0]
        for boxes in _rows(table):
            parts = [_voxels(store, box) for box in boxes]
            for write in [part.write(nx[tuple(map(slice, part.shape))]) for part in parts]:
                write.result()
        (path / "complete").touch()
    return tensorstore.open(spec).result()
