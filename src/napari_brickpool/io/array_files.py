"""Open `.npy` files, multi-page TIFFs and folders of TIFF planes as volumes."""

import logging
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Region, Shape, format_shape
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io import tiff_stack
from napari_brickpool.io.axes import Axis, arrange
from napari_brickpool.io.confinement import check_served
from napari_brickpool.io.files import read_text
from napari_brickpool.io.paths import (
    FETCH_AGAIN,
    TIFF_SUFFIXES,
    changed,
    digest,
    file_stamp,
    reading,
    tiff_files,
)
from napari_brickpool.io.remote.web import Stamp
from napari_brickpool.io.sidecar.meta import grid_shape
from napari_brickpool.io.tiff_stack import Plane, Stack
from napari_brickpool.io.volume import ArrayVolume, Volume

_LONGEST_DESCRIPTION = 256 * MIB

Stamps = dict[Path, Stamp]
"""The stamp that each file had when the volume was opened."""


_PARSING = threading.Lock()
"""Before 3.11.8, Python's parser, which reads a `.npy` header, can fail among threads."""


def open_npy(path: Path) -> Volume:
    def mapped() -> Any:
        """Map the file again for each read, so that touched pages do not pile up in memory."""
        with _decoding(path, "NumPy array file"), _PARSING:
            return np.lib.format.open_memmap(path, "r")

    return _MappedFile(path, file_stamp(path), mapped)


def open_tiff(path: Path, *, quickly: bool = False) -> Volume:
    """Open a file whose pages are planes, a folder of numbered planes, or an OME-TIFF's files.

    With `quickly`, the files of a folder are not opened until their planes are read.
    """
    if path.is_dir():
        return _open_folder(path, quickly)
    stamp = file_stamp(path)
    with _stack(path) as tiff:
        stack = tiff_stack.describe(tiff, path)
        series = tiff.series[0]
        is_all_here = series.keyframe.parent is tiff and not series.is_multifile
        if len(tiff.series) == 1 and is_all_here and series.dataoffset is not None:
            dtype = np.dtype(series.dtype).newbyteorder(tiff.byteorder)
            mapped = partial(_map, path, dtype, series.dataoffset, series.shape)
            return _dressed(_MappedFile(path, stamp, mapped, stack.axes), stack)
        planes = tiff_stack.planes(tiff, stack, path)
    stamps = {file: file_stamp(file) for file, _ in planes} | {path: stamp}
    return _TiffPlanes(path, planes, stamps, stack)


def _dressed(volume: Volume, stack: Stack) -> Volume:
    """Give a volume what its file says about its channels and its voxels."""
    if len(stack.channels) == volume.channels:
        volume.names, volume.colours = ([each[k] for each in stack.channels] for k in (0, 1))
    volume.voxel_um = stack.voxel_um if volume.axis_names == AXES else None
    return volume


def _open_folder(folder: Path, quickly: bool) -> Volume:
    stamps = {file: file_stamp(file) for file in sorted(tiff_files(folder))}
    first = next(iter(stamps))
    with _stack(first) as tiff:
        if is_declared := tiff_stack.spans_files(tiff):
            stack = tiff_stack.describe(tiff, first)
            planes = tiff_stack.planes(tiff, stack, first)
        else:
            stack = tiff_stack.of_pages(tiff, len(stamps), first)
    if not is_declared:
        planes = [(file, None) if quickly else _only_page(file) for file in _in_order(list(stamps))]
    files = [file for file, _ in planes]
    if strays := is_declared and _not_among(list(stamps), files):
        raise BrickpoolError(
            f"{strays[0]} is no part of the stack that {first.name} describes. Move it away, or "
            "give one file of the stack."
        )
    stamps |= {file: file_stamp(file) for file in set(files) - stamps.keys()}
    volume = _TiffPlanes(folder, planes, stamps, stack)
    with suppress(BrickpoolError):  # the files of an OME-TIFF need not be numbered
        # People count from 0 or from 1. A higher start marks a band of a larger scan.
        if (
            volume.shape[0] == len(files)
            and _in_order(files) == files
            and (number := _numbered(files)[0][0]) > 1
        ):
            volume.origin = (number, 0, 0)
    return volume


def _not_among(files: list[Path], others: list[Path]) -> list[Path]:
    real = {file.resolve() for file in others}
    return [file for file in files if file.resolve() not in real]


class _MappedFile(ArrayVolume):
    def __init__(
        self, path: Path, stamp: Stamp, mapped: Callable[[], Any], axes: Sequence[str] = ()
    ) -> None:
        super().__init__(str(path), path, mapped, axes)
        self._stamps = {path: stamp}

    def confirm(self) -> None:
        _confirm(self._stamps)

    def version(self, region: Region) -> str | None:
        return digest(self._stamps)


class _TiffPlanes(Volume):
    def __init__(self, path: Path, planes: list[Plane], stamps: Stamps, stack: Stack) -> None:
        self._planes, self._stamps = planes, stamps
        self._unconfirmed: dict[int, Stamps] = {}
        """For each thread, the files that it has read since it last confirmed."""
        with _page(planes[0]) as page:
            self._form = page.shape, page.dtype
            segment = None if page.is_final else _segment_of(page)
            sides, samples = (page.imagelength, page.imagewidth), page.samplesperpixel
        # A page's samples, such as red, green and blue, are numbered as planes of their own.
        names = [name for name in stack.axes if name not in ("y", "x", "sample")]
        counts = [n for name, n in zip(stack.axes, stack.shape, strict=True) if name in names]
        numbers = np.arange(len(planes) * samples).reshape(*counts, *[samples] * (samples > 1))
        axes = [Axis(name=name) for name in (*names, *["sample"] * (samples > 1), "y", "x")]
        shape = *numbers.shape, *sides
        super().__init__(str(path), path, shape, self._form[1], arrange(axes, shape, path))
        self._numbers, self._samples = numbers.transpose(self._axes.order[:-2]), samples
        self.chunk = segment and (1, segment[1], self.shape[2])
        _dressed(self, stack)

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        numbers = self._numbers[*self._front(channels), region.slices[0]].reshape(-1)
        values = np.zeros((len(numbers), 1, *region.shape[1:]), self.dtype)
        band = region.along(0, 0, 1)
        unconfirmed = self._unconfirmed.setdefault(threading.get_ident(), {})
        for out, number in zip(values, numbers.tolist(), strict=True):
            plane = self._planes[number // self._samples]
            unconfirmed[plane[0]] = self._stamps[plane[0]]
            with _page(plane) as page:
                if (page.shape, page.dtype) != self._form:
                    raise BrickpoolError(
                        f"{plane[0]} is {format_shape(page.shape)} {page.dtype}, and "
                        f"{self._planes[0][0].name} is {format_shape(self._form[0])} "
                        f"{self.dtype}. Give planes of one shape and type."
                    )
                _read_part(plane[0], page, number % self._samples, band, out)
        return values.reshape(-1, *region.shape)

    def confirm_chunks(self, region: Region, channels: slice) -> None:
        self.confirm()

    def confirm(self) -> None:
        """Check the files that this thread has just read."""
        _confirm(self._unconfirmed.pop(threading.get_ident(), {}))

    def recheck(self, region: Region) -> None:
        _confirm(self._stamps)

    def version(self, region: Region) -> str | None:
        return digest(self._stamps)


def _confirm(stamps: Stamps) -> None:
    for file, stamp in stamps.items():
        if file_stamp(file) != stamp:
            raise changed(file)


def _segment_of(page: Any) -> Shape:
    if page.is_tiled:
        return 1, page.tilelength, page.tilewidth
    return 1, min(page.rowsperstrip, page.imagelength), page.imagewidth


def _read_part(path: Path, page: Any, sample: int, part: Region, out: NDArray[Any]) -> None:
    """Read `part` of a page's sample into `out`, decoding only the strips or tiles it meets."""
    apart, within = divmod(sample, page.shaped[-1])  # samples lie in planes, or in each pixel
    if page.is_final:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        out[...] = _map(path, dtype, page.dataoffsets[0], page.shaped)[apart, *part.slices, within]
        return
    segment, file = _segment_of(page), page.parent.filehandle
    cells, (_, down, across) = part.in_bricks(segment), grid_shape(page.shaped[1:4], segment)
    for cell in np.argwhere(np.ones(cells.shape)) + cells.start:
        index = int((apart * down + cell[1]) * across + cell[2])
        if not (size := page.databytecounts[index]):
            raise ValueError(f"segment {index} was never written")
        file.seek(page.dataoffsets[index])
        if len(data := file.read(size)) < size:
            raise ValueError("it is truncated")
        pixels = page.decode(data, index, jpegtables=page.jpegtables)[0][..., within]
        box = Region.cell(cell).in_voxels(segment)
        shared = box.clip(part)
        out[shared.inside(part)] = pixels[shared.inside(box)]


def _in_order(files: list[Path]) -> list[Path]:
    """Sort files by the numbers in their names, and raise if the numbers have a gap."""
    numbered = _numbered(files)
    for (number, words, file), (later, other_words, following) in pairwise(numbered):
        if words != other_words or later != number + 1:
            raise BrickpoolError(
                f"In {file.parent}, {following.name} is not the plane after {file.name}: one is "
                "missing, or does not belong. The planes must be numbered without gaps."
            )
    return [file for *_, file in numbered]


def _numbered(files: list[Path]) -> list[tuple[int, list[str], Path]]:
    """Sort by the last number in which the names differ. Also give the rest of each name."""
    names = [re.split(r"([0-9]+)", file.stem) for file in files]
    if bare := [file for file, parts in zip(files, names, strict=True) if len(parts) == 1]:
        raise BrickpoolError(
            f"{bare[0]} has no number to give its plane. Move it away, or number it."
        )
    places = range(-2, -min(map(len, names)), -2)
    at = next((at for at in places if len({parts[at] for parts in names}) > 1), -2)
    pairs = zip(names, files, strict=True)
    return sorted((int(parts.pop(at)), parts, file) for parts, file in pairs)


def _only_page(path: Path) -> Plane:
    with _tiff(path, is_ome=False) as tiff:
        if len(tiff.pages) != 1:
            raise BrickpoolError(
                f"{path} has {len(tiff.pages)} pages. In a folder each file is one plane."
            )
        return path, tiff.pages.first.offset


def _map(path: Path, dtype: np.dtype[Any], offset: int, shape: tuple[int, ...]) -> NDArray[Any]:
    with _decoding(path, "TIFF file"):
        return np.memmap(path, dtype, "r", offset, shape)


@contextmanager
def _page(plane: Plane) -> Iterator[Any]:
    with _decoding(plane[0], "TIFF file"), tifffile.TiffFile(plane[0]) as tiff:
        # Seek to the page, because indexing would make tifffile walk all earlier pages.
        tiff.filehandle.seek(plane[1] or tiff.pages.first.offset)
        yield tifffile.TiffPage(tiff, 0)


@contextmanager
def _stack(path: Path) -> Iterator[Any]:
    """Open a TIFF with its OME description, which may lie in another file."""
    with _decoding(path, "TIFF file"), tifffile.TiffFile(path) as own:
        description = own.ome_metadata
        if name := tiff_stack.description_file(description):
            if (other := path.parent / name).suffix.lower() in TIFF_SUFFIXES:
                with _tiff(other, is_ome=False) as tiff:
                    description = tiff.pages.first.description
            else:
                description = read_text(other, _LONGEST_DESCRIPTION)
            description = tiff_stack.borrowed(description)
    for name in tiff_stack.files_named(description):  # tifffile opens these by itself
        check_served(path.parent / name)
    # tifffile would put its own note of the shape before the planes' declared order.
    options = {"omexml": description, "is_shaped": False} if description else {}
    with _tiff(path, **options) as tiff:
        yield tiff


@contextmanager
def _tiff(path: Path, **options: Any) -> Iterator[Any]:
    """Open a TIFF, and raise on a broken chain of pages, which tifffile would only log."""

    def refuse(record: logging.LogRecord) -> bool:
        if is_ours := record.levelno >= logging.ERROR and record.thread == thread:
            complaints.append(record.getMessage())
        # Hide tifffile's note that missing planes are zeroed too, because we refuse those.
        return not is_ours and not (record.thread == thread and "zeroed" in record.getMessage())

    complaints: list[str] = []
    thread = threading.get_ident()
    tifffile.logger().addFilter(refuse)
    try:
        with _decoding(path, "TIFF file"), tifffile.TiffFile(path, **options) as tiff:
            if len(tiff.pages) == 0 or tiff.series is None or complaints:
                raise ValueError(complaints[0] if complaints else "it has no page")
            yield tiff
    finally:
        tifffile.logger().removeFilter(refuse)


@contextmanager
def _decoding(path: Path, what: str) -> Iterator[None]:
    file_stamp(path)
    try:
        with reading(path):
            yield
    except BrickpoolError:
        raise
    except Exception as error:  # the codecs raise many types
        raise BrickpoolError(
            f"{path} cannot be read as a whole {what}: {error}. {FETCH_AGAIN}"
        ) from None
