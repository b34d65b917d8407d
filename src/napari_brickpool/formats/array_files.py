"""`.npy` files, multi-page TIFFs and folders of TIFF planes."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.places import FETCH_AGAIN, file_stamp, reading
from napari_brickpool.formats.volume import ArrayVolume, Volume
from napari_brickpool.region import Region, format_shape, triple

TIFF_SUFFIXES = (".tif", ".tiff")

Plane = tuple[Path, int]
"""A file, and where in it the page's header lies."""


def open_npy(path: Path) -> Volume:
    def mapped() -> Any:
        """Anew for each read, so that the pages which it touched do not pile up."""
        with _decoding(path, "NumPy array file"):
            return np.lib.format.open_memmap(path, "r")

    return ArrayVolume(str(path), path, mapped)


def tiff_files(folder: Path) -> list[Path]:
    with reading(folder):
        files = [file for file in folder.iterdir() if file.suffix.lower() in TIFF_SUFFIXES]
    return [file for file in files if not file.name.startswith(".")]


def open_tiff(path: Path) -> Volume:
    """One file whose pages are z planes, or a folder of numbered planes."""
    if path.is_dir():
        return _TiffPlanes(path, [_only_page(file) for file in _in_order(tiff_files(path))])
    with _tiff(path) as tiff:
        series = tiff.series[0]
        if len(tiff.series) > 1 and all(each.shape == series.shape[-2:] for each in tiff.series):
            return _TiffPlanes(path, [(path, page.offset) for page in tiff.pages])  # appended
        if set(series.axes) & set("SC") or series.ndim != 3:
            raise BrickpoolError(
                f"{path} has the axes {series.axes} ({format_shape(series.shape)}). Give a "
                "greyscale stack of z planes, or a folder of planes."
            )
        if len(tiff.series) == 1 and series.dataoffset is not None:
            dtype = np.dtype(series.dtype).newbyteorder(tiff.byteorder)
            mapped = partial(_map, path, dtype, series.dataoffset, series.shape)
            return ArrayVolume(str(path), path, mapped)
        if len(tiff.series) > 1 or len(tiff.pages) != series.shape[0]:
            raise BrickpoolError(
                f"{path} does not hold one stack with a page for each plane. Save it as one."
            )
        return _TiffPlanes(path, [(path, page.offset) for page in tiff.pages])


class _TiffPlanes(Volume):
    def __init__(self, path: Path, planes: list[Plane]) -> None:
        self._planes = planes
        with _page(planes[0]) as page:
            self._form = page.shape, page.dtype
            segment = None if page.is_final else page.chunks
        if len(self._form[0]) != 2:
            raise BrickpoolError(f"{planes[0][0]} is not a greyscale plane. Convert it to one.")
        super().__init__(str(path), path, (len(planes), *self._form[0]), self._form[1])
        self.chunk = segment and (1, segment[0], self.shape[2])

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        values = np.zeros((1, *region.shape), self.dtype)
        band = region.along(0, 0, 1)
        for out, plane in zip(values[0], self._planes[region.slices[0]], strict=True):
            with _page(plane) as page:
                if (page.shape, page.dtype) != self._form:
                    raise BrickpoolError(
                        f"{plane[0]} is {format_shape(page.shape)} {page.dtype}, and "
                        f"{self._planes[0][0].name} is {format_shape(self.shape[1:])} "
                        f"{self.dtype}. Give planes of one shape and type."
                    )
                _read_part(plane[0], page, band, out[None])
        return values


def _read_part(path: Path, page: Any, part: Region, out: NDArray[Any]) -> None:
    """Only the strips or tiles that `part` meets are decoded."""
    if page.is_final:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        out[...] = _map(path, dtype, page.dataoffsets[0], (1, *page.shape))[part.slices]
        return
    segment, file = triple((1, *page.chunks)), page.parent.filehandle
    cells, across = part.in_bricks(segment), -(-page.shape[1] // segment[2])
    for cell in np.argwhere(np.ones(cells.shape)) + cells.start:
        index = int(cell[1] * across + cell[2])
        if not (size := page.databytecounts[index]):
            raise ValueError(f"segment {index} was never written")
        file.seek(page.dataoffsets[index])
        if len(data := file.read(size)) < size:
            raise ValueError("it is truncated")
        pixels = page.decode(data, index, jpegtables=page.jpegtables)[0][..., 0]
        box = Region.cell(cell).in_voxels(segment)
        shared = box.clip(part)
        out[shared.inside(part)] = pixels[shared.inside(box)]


def _in_order(files: list[Path]) -> list[Path]:
    """By the last number in each name, which must count up without a gap."""
    numbered = []
    for file in files:
        if not (match := re.fullmatch(r"(.*?)([0-9]+)([^0-9]*)", file.stem)):
            raise BrickpoolError(
                f"{file} has no number to give its plane. Move it away, or number it."
            )
        numbered.append((int(match[2]), (match[1], match[3]), file))
    numbered.sort()
    for (number, words, file), (later, other_words, following) in pairwise(numbered):
        if words != other_words or later != number + 1:
            raise BrickpoolError(
                f"In {file.parent}, {following.name} is not the plane after {file.name}: one is "
                "missing, or does not belong. The planes must be numbered without gaps."
            )
    return [file for *_, file in numbered]


def _only_page(path: Path) -> Plane:
    with _tiff(path) as tiff:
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
        tiff.filehandle.seek(plane[1])  # by index, tifffile would walk all earlier pages
        yield tifffile.TiffPage(tiff, 0)


@contextmanager
def _tiff(path: Path) -> Iterator[Any]:
    """tifffile only logs a broken chain of pages, and then gives a shorter stack."""

    def refuse(record: logging.LogRecord) -> bool:
        if is_ours := record.levelno >= logging.ERROR and record.thread == thread:
            complaints.append(record.getMessage())
        return not is_ours

    complaints: list[str] = []
    thread = threading.get_ident()
    tifffile.logger().addFilter(refuse)
    try:
        with _decoding(path, "TIFF file"), tifffile.TiffFile(path) as tiff:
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
    except Exception as error:  # each codec raises its own
        remedy = "Run: pip install imagecodecs" if "imagecodecs" in str(error) else FETCH_AGAIN
        raise BrickpoolError(
            f"{path} cannot be read as a whole {what}: {error}. {remedy}"
        ) from None
