"""Open a sidecar, validate it, and read its bricks."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from io import FileIO
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError, blaming_a_change
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.io.atomic_write import set_aside
from napari_brickpool.io.files import read_at, read_integer_array, read_json_object, read_start
from napari_brickpool.io.paths import (
    FETCH_AGAIN,
    Place,
    PlaceLike,
    afresh,
    changed,
    digest,
    file_stamp,
    folder_names,
    no_such_place,
    reading,
    stamp_of,
    user_place,
)
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.remote.ranges import RemoteFile
from napari_brickpool.io.remote.web import Stamp
from napari_brickpool.io.sidecar.checksums import meta_checksum
from napari_brickpool.io.sidecar.meta import (
    EXTRAS,
    MAX_CHANNELS,
    SidecarMeta,
    check_limits,
    grid_shape,
    parse_meta,
)
from napari_brickpool.model.names import WORKSPACE_SUFFIX
from napari_brickpool.model.voxel_format import BYTES, LoadOptions, VoxelFormat

META, TABLE, COORDS, CHECKSUMS = "meta.json", "table.npy", "brick_coords.npy", "checksums.npy"

ReadRows = Callable[[int, NDArray[np.int32], NDArray[np.uint8]], None]
"""Fills all of a contiguous `(rows, bytes of a row)` array from a channel's rows, or raises.
Several threads may call it at once."""

_CHANNEL_FILE = re.compile(r"channel_(0|[1-9]\d*)\.(u8|raw)")
_PAIR_FOLDER = re.compile(r".*\.respool_g\d+_pair|normals_g\d+")


def channel_file(index: int, voxels: VoxelFormat = BYTES) -> str:
    return f"channel_{index}.{'u8' if voxels == BYTES else 'raw'}"


def empty_row(brick: Shape, voxels: VoxelFormat) -> bytes:
    """Give row 0 of a channel's file, which stands for all absent bricks."""
    return voxels.fill_bits.tobytes() * math.prod(brick)


@dataclass(frozen=True, eq=False)
class Sidecar:
    """A validated sidecar. It holds no open file, and any thread may read from it."""

    path: Place
    shape: Shape
    brick_shape: Shape
    channel_names: tuple[str, ...]
    """One name for each channel, which is empty if the sidecar states none."""
    table: NDArray[np.int32] = field(repr=False)
    """The row of each brick, 0 where absent."""
    coords: NDArray[np.integer] = field(repr=False)
    """The grid cell of each row."""
    meta: SidecarMeta = field(repr=False)
    raw_meta: dict[str, Any] = field(repr=False)
    files: tuple[Place, ...] = field(repr=False)
    stamps: tuple[Stamp, ...] = field(repr=False)

    is_listed, members, zarr_array, times = True, (), None, 1

    @cached_property
    def voxel_format(self) -> VoxelFormat:
        return self.meta.voxel_format

    @property
    def own_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.voxel_format.dtype)

    @property
    def may_store_zeros(self) -> bool:
        return self.voxel_format != BYTES

    @property
    def value_range(self) -> tuple[float, float] | None:
        return self.meta.extras.window or self.meta.extras.earlier_window

    @property
    def axis_names(self) -> str:
        return self.meta.extras.axes

    @property
    def colours(self) -> tuple[str | None, ...]:
        noted = self.meta.extras.colours
        return tuple(noted) if len(noted) == self.channels else (None,) * self.channels

    @property
    def channels(self) -> int:
        return len(self.channel_names)

    @property
    def brick_voxels(self) -> int:
        return math.prod(self.brick_shape)

    @property
    def row_bytes(self) -> int:
        return self.brick_voxels * self.voxel_format.itemsize

    @property
    def brick_bytes(self) -> int:
        return self.channels * self.row_bytes

    @property
    def modified(self) -> int:
        """When a channel was last written, in nanoseconds since the epoch."""
        return max(stamp.modified for stamp in self.stamps)

    @property
    def sidecar(self) -> "Sidecar":
        return self

    @property
    def packed_region(self) -> Region:
        return self.meta.packed_region

    @cached_property
    def checksums(self) -> NDArray[np.uint32] | None:
        """The `(channels, rows)` checksums. None for other packers, which leave stale ones."""
        if EXTRAS not in self.raw_meta:
            return None
        shape = self.channels, self.stamps[0].size // self.row_bytes
        path = self.path / CHECKSUMS
        with blaming_a_change(self.confirm):
            noted = read_integer_array(path, math.prod(shape))
            blank = crc32c(empty_row(self.brick_shape, self.voxel_format))
            if noted.shape != shape or (noted[:, 0] != blank).any():
                raise BrickpoolError(f"{path} does not belong to these bricks. {FETCH_AGAIN}")
            if self.meta.extras.crc32c != meta_checksum(self.raw_meta, self.coords):
                raise BrickpoolError(
                    f"{self.path / META} or {COORDS} changed since it was packed. {FETCH_AGAIN}"
                )
        return noted.astype(np.uint32, copy=False)

    @cached_property
    def fingerprint(self) -> str:
        sums = None if self.checksums is None else crc32c(self.checksums.astype("<u4").tobytes())
        stamps = self.stamps if isinstance(self.path, Address) else None
        meta = json.dumps(self.raw_meta, sort_keys=True)
        return digest(meta, crc32c(self.table.tobytes()), sums, stamps)

    @cached_property
    def version(self) -> str | None:
        """A digest that identifies this very copy. None if a replacement could not be detected."""
        is_telling = self.checksums is not None or all(each.is_telling for each in self.stamps)
        return digest(self.fingerprint, self.stamps) if is_telling else None

    def forget(self, rows: NDArray[np.int32]) -> None:
        size = self.row_bytes
        for file in self._remote_files():
            file.forget(range(row * size, (row + 1) * size) for row in rows.tolist())

    def read_with(self, options: LoadOptions) -> "Sidecar":
        if options.t:
            raise BrickpoolError(f"{self.path} has no time point {options.t}. Leave that out.")
        return self

    def reopened(self) -> "Sidecar":
        return open_sidecar(afresh(self.path))

    def confirm(self) -> None:
        for file, stamp in zip(self.files, self.stamps, strict=True):
            if file_stamp(file) != stamp:
                raise changed(file)
        is_telling = all(stamp.is_telling for stamp in self.stamps)
        if not is_telling and read_json_object(afresh(self.path) / META) != self.raw_meta:
            raise changed(self.path / META)

    def recheck(self, region: Region) -> None:
        self.confirm()

    @contextmanager
    def opened(self) -> Iterator[ReadRows]:
        """Hold the files open, so that a run of rows costs one system call and one GIL release."""
        if isinstance(self.path, Address):
            remote = self._remote_files()
            yield lambda channel, rows, out: remote[channel].read_rows(rows, out)
            if self.version is None:  # otherwise the replies or the checksums reveal a change
                self.confirm()
            return
        paths = [self.path / file.name for file in self.files]
        with ExitStack() as stack:
            files = []
            for path in paths:
                with reading(path):
                    files.append(stack.enter_context(path.open("rb", buffering=0)))
            yield partial(_read_rows, paths, files)
            for path, file, stamp in zip(paths, files, self.stamps, strict=True):
                with reading(path):
                    if stamp_of(os.fstat(file.fileno())) != stamp:
                        raise changed(path)

    def _remote_files(self) -> list[RemoteFile]:
        if not isinstance(folder := self.path, Address):
            return []
        pairs = zip(self.files, self.stamps, strict=True)
        return [RemoteFile(folder / f.name, stamp, folder, self.version) for f, stamp in pairs]


def _read_rows(
    paths: list[Path],
    files: list[FileIO],
    channel: int,
    rows: NDArray[np.int32],
    out: NDArray[np.uint8],
) -> None:
    ends = [*(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
    with reading(paths[channel]):
        for first, end in zip([0, *ends], ends, strict=False):
            offset, unfilled = int(rows[first]) * out.shape[1], out[first:end].data.cast("B")
            while unfilled:
                if not (count := read_at(files[channel], offset, unfilled)):
                    raise changed(paths[channel])
                offset, unfilled = offset + count, unfilled[count:]


def sidecar_folder(path: PlaceLike) -> Place:
    """Give the folder that `path` means. One of a sidecar's files stands for its folder."""
    given = user_place(path)
    with reading(given):
        if given.is_dir():
            return given
        if (
            isinstance(given, Path)
            and (previous := set_aside(given)).exists()
            and not given.exists()
        ):
            raise BrickpoolError(
                f"{given} is being replaced, or its packer was stopped while doing so. The old "
                f"sidecar is whole, at {previous}: rename it back, or pack again."
            )
        if not given.exists():
            raise no_such_place(given)
    if is_sidecar_file(given.name):
        return given.parent
    if given.name.lower().endswith(WORKSPACE_SUFFIX):
        raise BrickpoolError(f"{given} is a workspace. Open it with `brickpool view` or in napari.")
    raise BrickpoolError(f"{given} is a file. Give a sidecar's folder, or its {META}.")


def is_sidecar_file(name: str) -> bool:
    return name in (META, TABLE, COORDS, CHECKSUMS) or _CHANNEL_FILE.fullmatch(name) is not None


def open_sidecar(path: PlaceLike) -> Sidecar:
    folder = sidecar_folder(path)
    with reading(folder):
        if not (folder / META).exists():
            raise BrickpoolError(
                f"{folder} has no {META}, which is written last: it is unfinished, or no sidecar. "
                "Wait for the packer or the download to end, or run it again."
            )
    before = file_stamp(folder / META)
    content = read_json_object(folder / META)
    meta = parse_meta(content, folder / META)
    layout = meta.channel_layout if meta.version > 2 else []
    names = tuple(channel.name for channel in layout) or _channel_names(folder, meta)
    file_names = [channel.file for channel in layout] or [
        channel_file(index, meta.voxel_format) for index in range(len(names))
    ]
    check_limits(meta.array_shape, meta.brick_shape, len(names), folder)
    table, coords = _read_table(folder, meta)
    files = tuple(folder / name for name in file_names)
    empty = empty_row(meta.brick_shape, meta.voxel_format)
    stamps = tuple(_check_channel(file, len(coords), empty) for file in files)
    if file_stamp(folder / META) != before:  # it was replaced while we read it
        raise changed(folder / META)
    shapes = meta.array_shape, meta.brick_shape
    return Sidecar(folder, *shapes, names, table, coords, meta, content, files, stamps)


def _channel_names(folder: Place, meta: SidecarMeta) -> tuple[str, ...]:
    if meta.channels and meta.channel_names and len(meta.channels) != len(meta.channel_names):
        raise BrickpoolError(
            f"{folder / META} lists {len(meta.channels)} channels but "
            f"{len(meta.channel_names)} channel_names. Correct it, or pack the sidecar anew."
        )
    if names := meta.channel_names or meta.channels:
        if len(names) == 1 and _PAIR_FOLDER.fullmatch(folder.name):
            raise BrickpoolError(
                f"{folder / META} lists one channel, but the folder is named as a pair of nx and "
                "ny. Correct the list, or rename the folder."
            )
        return tuple(names)
    matches = map(_CHANNEL_FILE.fullmatch, folder_names(folder) or _channels_that_answer(folder))
    # Count up to the highest file, and expect two in a pair, so that a lost one is missed.
    least = 2 if _PAIR_FOLDER.fullmatch(folder.name) else 1
    count = max([least, *(int(match[1]) + 1 for match in matches if match)])
    check_limits(meta.array_shape, meta.brick_shape, count, folder)
    return ("",) * count


def _channels_that_answer(folder: Place) -> Iterator[str]:
    """Find the channel files by asking for each, on a server that gives no listings."""
    names = map(channel_file, range(MAX_CHANNELS + 1))
    return takewhile(lambda name: (folder / name).exists(), names)


def _read_table(folder: Place, meta: SidecarMeta) -> tuple[NDArray[np.int32], NDArray[np.integer]]:
    """Read the table and the brick coordinates, and check each against the other."""
    grid = grid_shape(meta.array_shape, meta.brick_shape)
    table_path, coords_path = folder / TABLE, folder / COORDS
    table = read_integer_array(table_path, math.prod(grid))
    if table.shape != grid:
        raise BrickpoolError(
            f"{table_path} has the shape {table.shape}, but {META} makes it {grid}. {FETCH_AGAIN}"
        )
    coords = read_integer_array(coords_path, 3 * (table.size + 1))
    rows = meta.rows or max(coords.size // 3, 1)
    if coords.shape != (rows, 3):
        raise BrickpoolError(
            f"{coords_path} has the shape {coords.shape}, but {rows} rows make it {(rows, 3)}. "
            f"{FETCH_AGAIN}"
        )
    if table.min() < 0 or table.max() >= rows:
        brick = triple(np.unravel_index(np.argmax((table < 0) | (table >= rows)), grid))
        raise BrickpoolError(
            f"{table_path} points outside the pool: brick {brick} has row {table[brick]}, "
            f"and the rows are 0 to {rows - 1}. {FETCH_AGAIN}"
        )
    if (disagreement := _disagreement(table, coords)) is not None:
        raise BrickpoolError(f"{table_path} disagrees with {COORDS}: {disagreement}. {FETCH_AGAIN}")
    return np.ascontiguousarray(table, dtype=np.int32), coords


def _disagreement(table: NDArray[np.integer], coords: NDArray[np.integer]) -> str | None:
    with suppress(ValueError):  # a brick outside the grid
        found = table.take(np.ravel_multi_index(tuple(coords[1:].T), table.shape))
        if np.count_nonzero(table) == len(found) and (found == np.arange(1, len(coords))).all():
            return None  # a quarter of the time that the search below takes
    cells = np.flatnonzero(table)
    rows = table.reshape(-1)[cells]
    bricks = np.stack(np.unravel_index(cells, table.shape), axis=1)
    if (wrong := (coords[rows] != bricks).any(axis=1)).any():
        first = wrong.argmax()
        return (
            f"brick {triple(bricks[first])} has row {rows[first]}, "
            f"which is listed as brick {triple(coords[rows[first]])}"
        )
    if len(lost := np.setdiff1d(np.arange(1, len(coords)), rows)):
        return f"no brick has row {lost[0]}, which is listed as brick {triple(coords[lost[0]])}"
    return None


def _check_channel(path: Place, rows: int, empty: bytes) -> Stamp:
    stamp = file_stamp(path)
    expected = rows * len(empty)
    if stamp.size != expected:
        raise BrickpoolError(
            f"{path} is {'truncated' if stamp.size < expected else 'too long'}: it has "
            f"{stamp.size:,} bytes, and {rows:,} rows take {expected:,}. {FETCH_AGAIN}"
        )
    if read_start(path, stamp, len(empty)) != empty:
        raise BrickpoolError(
            f"{path} has data in row 0, which stands for absent bricks and must be "
            f"{'all zeros' if not any(empty) else 'the fill value'}. {FETCH_AGAIN}"
        )
    return stamp
