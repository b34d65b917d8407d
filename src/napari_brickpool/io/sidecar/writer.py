"""Write a sidecar from a stream of bricks."""

import io
import json
import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.sidecar.checksums import META_CHECKSUM, brick_checksums, meta_checksum
from napari_brickpool.io.sidecar.journal import Entry, Journal, Version
from napari_brickpool.io.sidecar.meta import (
    EXTRAS,
    FORMAT,
    VERSION,
    WIDE_FORMAT,
    WIDE_VERSION,
    grid_shape,
)
from napari_brickpool.io.sidecar.reader import (
    CHECKSUMS,
    COORDS,
    META,
    TABLE,
    channel_file,
    is_sidecar_file,
)
from napari_brickpool.model.voxel_format import BYTES, VoxelFormat

Batch = tuple[NDArray[np.integer], NDArray[Any]]
"""Grid cells `(n, 3)` and their bricks `(channels, n, brick voxels)`."""

_FLUSH_BYTES = 16 * MIB


def write_sidecar(
    folder: Path,
    shape: Shape,
    brick: Shape,
    names: Sequence[str],
    batches: Iterable[Batch],
    more_meta: dict[str, Any],
) -> None:
    """Write a whole sidecar into `folder`. The caller moves the folder into place."""
    write_index(folder, shape, brick, names, write_bricks(folder, brick, names, batches), more_meta)


def write_bricks(
    folder: Path,
    brick: Shape,
    names: Sequence[str],
    batches: Iterable[Batch],
    journal: Journal | None = None,
    voxels: VoxelFormat = BYTES,
) -> list[Entry]:
    """Write `batches` to the channel files, after any batches that `journal` already has."""
    empty: Batch = (
        np.full((1, 3), -1),
        np.full((len(names), 1, math.prod(brick)), voxels.fill, voxels.dtype),
    )
    entries = list(journal.entries) if journal else []
    with ExitStack() as stack:
        paths = [folder / channel_file(channel, voxels) for channel in range(len(names))]
        files = [stack.enter_context(path.open("ab" if entries else "wb")) for path in paths]
        flusher = stack.enter_context(ThreadPoolExecutor(1, "brickpool-flusher"))
        flush, unflushed = flusher.submit(lambda: None), 0
        for batch_cells, bricks in chain([] if entries else [empty], batches):
            entries.append((batch_cells.astype(np.int32), brick_checksums(bricks)))
            for file, channel_bricks in zip(files, bricks, strict=True):
                file.write(np.ascontiguousarray(channel_bricks).data)
            if journal:
                journal.add(entries[-1])
            if (unflushed := unflushed + bricks.nbytes) >= _FLUSH_BYTES and flush.done():
                flush.result()
                flush, unflushed = flusher.submit(_flush, files), 0
        flush.result()
    return entries


def write_index(
    folder: Path,
    shape: Shape,
    brick: Shape,
    names: Sequence[str],
    entries: list[Entry],
    more_meta: dict[str, Any],
    voxels: VoxelFormat = BYTES,
) -> None:
    """Write the tables, the checksums, and last `meta.json`."""
    cells, checksums = zip(*entries, strict=True)
    coords = np.concatenate(cells)
    table = np.zeros(grid_shape(shape, brick), np.int32)
    table[tuple(coords[1:].T)] = np.arange(1, len(coords))
    for name, array in ((TABLE, table), (COORDS, coords), (CHECKSUMS, np.hstack(checksums))):
        _save(folder / name, array)
    meta: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "array_shape": shape,
        "source_chunk_shape": brick,
        "brick_shape": brick,
        "grid_shape": table.shape,
        "rows": len(coords),
        "channels": list(names),
        "channel_names": list(names),
        "dtype": "u1",
        "ct_mask": None,
        "created": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S%z"),
        EXTRAS: {},
    }
    meta = json.loads(json.dumps(meta | more_meta))
    if voxels != BYTES:
        meta |= {
            "format": WIDE_FORMAT,
            "version": WIDE_VERSION,
            "dtype": np.dtype(voxels.dtype).str,
        }
        fill = None if math.isnan(voxels.fill) else voxels.fill
        meta[EXTRAS]["voxels"] = {"dtype": voxels.dtype, "no_data": voxels.no_data, "fill": fill}
    meta[EXTRAS][META_CHECKSUM] = meta_checksum(meta, coords)
    (folder / META).write_text(json.dumps(meta, indent=2) + "\n", encoding="utf-8")


def open_journal(
    folder: Path, channels: int, brick: Shape, voxels: VoxelFormat, version: Version
) -> Journal:
    """Open a draft's journal, and remove its other index files. Entry 0 is the empty row."""
    files = [folder / channel_file(channel, voxels) for channel in range(channels)]
    journal = Journal(files, math.prod(brick) * voxels.itemsize, version)
    for path in folder.iterdir():
        if is_sidecar_file(path.name) and path not in files:
            path.unlink()
    return journal


def _flush(files: list[io.BufferedWriter]) -> None:
    """Flush the files while packing goes on, so that the final sync has little left to write."""
    for file in files:
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):  # drop written pages, so that the cache stays small
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _save(path: Path, array: NDArray[Any]) -> None:
    """Save an array through memory, because `np.save` on a file can miss a full disk."""
    content = io.BytesIO()
    np.save(content, np.ascontiguousarray(array))
    path.write_bytes(content.getbuffer())
