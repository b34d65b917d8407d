"""Read the record in which an export says what it shows, and tell exports from other files."""

import csv
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.files import read_json_object
from napari_brickpool.io.maps import local_file, read_map
from napari_brickpool.io.paths import PathLike
from napari_brickpool.model.results import RECORD, NamedMap, Record

RECORD_VERSION = 1

CHECKSUM = "crc32c"
"""The key that ties a `.npy` file to the record beside it."""

_CSR_ENTRIES = {"data", "indices", "indptr", "shape", "format", "_is_array", RECORD}
_RECORD_COLUMNS = re.compile(r"source(,field)?(,region,statistic)?(,masked_by)?(,unit)?")
_TABLE_COLUMN = re.compile(
    r"(min|median|max|mean|stdev|saturated|value)(_\d+)?|((mean|normal|file)_)?[zyx]|channel|stored"
    r"|(valid_)?voxels|(stored_)?bricks|coverage|unit|spacing_um|((spread|median|p90)_)?degrees"
    r"|distance|degrees_to_line|line_(windings|gap_share|length)|surface|quads|problem|frame"
)
"""Every column that an exported table can have. Any other was added by a user."""


def record_file(array: Path) -> Path:
    """Give the path of the JSON file that holds a `.npy` export's record."""
    return array.with_name(f"{array.name}.json")


def read_record(path: Path) -> Record | None:
    """Give the record of an export, or None for any other file. The content decides, not the name.

    A file that has visibly changed since it was exported counts as another file.
    """
    with suppress(Exception):  # the libraries raise many types
        if path.is_file():  # a pipe would hang
            with path.open("rb") as file:
                record = _READERS[file.read(2)](path)
            if isinstance(record, dict) and isinstance(record["source"], str):
                return record
    return None


def read_named_map(given: PathLike) -> NamedMap:
    """Read a map together with its record."""
    path = local_file(given)
    return NamedMap(read_map(path), {"file": str(path)}, read_record(path))


def _of_json(path: Path) -> Record | None:
    record = read_json_object(path)
    return record if {"version", "kind", "region", "statistic", "unit"} <= record.keys() else None


def _of_npy(path: Path) -> Record | None:
    array = np.lib.format.open_memmap(path, "r")
    if (record := _of_json(record_file(path))) is None or record["shape"] != list(array.shape):
        return None
    if CHECKSUM not in record:
        return record if array.dtype != np.float64 else None  # no export is float64
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(8 * MIB):
            checksum = google_crc32c.extend(checksum, block)
    return record if checksum == record[CHECKSUM] else None


def _of_tiff(path: Path) -> Any:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        (notes,) = tiff.shaped_metadata or ()  # several, if pages were appended
        return notes[RECORD] if notes[RECORD]["shape"] == notes["shape"] else None


def _of_npz(path: Path) -> Any:
    with np.load(path, allow_pickle=False) as content:
        return json.loads(str(content[RECORD])) if set(content.files) == _CSR_ENTRIES else None


def _of_png(path: Path) -> Any:
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(path) as image:  # Image.open would refuse a very large one
        return json.loads(image.info[RECORD])


def _of_gif(path: Path) -> Any:
    from PIL.GifImagePlugin import GifImageFile

    with GifImageFile(path) as image:
        return json.loads(image.info["comment"])[RECORD]


def _of_csv(path: Path) -> Record | None:
    """Read a table's record from its last columns, which are the same in every row."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file)
        header = next(rows)
        own, noted = header[: (first := header.index("source"))], header[first:]
        is_ours = (
            all(map(_TABLE_COLUMN.fullmatch, own))
            and _RECORD_COLUMNS.fullmatch(",".join(noted))
            and ("statistic" in noted or "p90_degrees" in own)
        )
        if not is_ours or len(ends := {tuple(row[first:]) for row in rows}) != 1:
            return None
        return dict(zip(noted, ends.pop(), strict=True))


_READERS = {
    b"\x93N": _of_npy,
    b"II": _of_tiff,
    b"MM": _of_tiff,
    b"PK": _of_npz,
    b"\x89P": _of_png,
    b"GI": _of_gif,
    b"\xef\xbb": _of_csv,
    b"{\n": _of_json,
    b"{\r": _of_json,
    b'{"': _of_json,
}
