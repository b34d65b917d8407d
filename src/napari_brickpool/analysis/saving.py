"""Files with a record of what they show. Each appears whole or not at all. No torch."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.picture import Picture
from napari_brickpool.analysis.query import Record
from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.destinations import check_outside_data
from napari_brickpool.formats.maps import RECORD
from napari_brickpool.formats.places import reading
from napari_brickpool.formats.publishing import published
from napari_brickpool.region import AXES, other_axes

PNG, CSR, CSV = ".png", ".npz", ".csv"
IMAGE_SUFFIXES = (".tif", ".tiff", ".npy", PNG, CSR)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_IN_EVERY_ROW = ("source", "field", "region", "statistic")
_MICROMETRES_PER_CM = 10_000


def check_destination(path: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> None:
    """Refuse, before any work is done, what could not or must not be written."""
    if path.suffix.lower() not in suffixes:
        endings = " or ".join(each for each in suffixes if each != ".tiff")
        raise BrickpoolError(f"Cannot write this result to {path}. End the name in {endings}.")
    with reading(path):
        if path.is_dir():
            raise BrickpoolError(f"{path} is a folder. Give a file name.")
    check_outside_data(path)


def files_for(path: Path, statistics: Sequence[str]) -> list[Path]:
    """A PNG holds them all. In other formats each of several gets a file of its own."""
    if len(statistics) == 1 or path.suffix.lower() == PNG:
        return [path]
    return [path.with_name(f"{path.stem}_{name}{path.suffix}") for name in statistics]


def save_array(path: Path, values: NDArray[Any], record: Record) -> None:
    """Exact values: a TIFF with a page for each channel, or `.npy` and a JSON beside it."""
    import tifffile

    content = io.BytesIO()  # on a file, both would overlook a full disk at their last flush
    if is_npy := path.suffix.lower() == ".npy":
        np.save(content, values)
    else:
        layout = {"photometric": "minisblack", **_resolution(record)}
        tifffile.imwrite(content, values, metadata={RECORD: record}, **layout)
    with published(path) as draft:
        draft.write_bytes(content.getbuffer())
        if is_npy:  # which has no room for a record
            with published(path.with_name(f"{path.name}.json")) as notes:
                notes.write_text(json.dumps(record, indent=2) + "\n")


def save_csr(path: Path, matrix: Any, record: Record) -> None:
    """What `scipy.sparse.save_npz` writes, and one entry more."""
    parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    parts |= {"format": b"csr", "_is_array": True, RECORD: json.dumps(record)}
    with published(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **parts)


def save_png(path: Path, pictures: Sequence[Picture], record: Record) -> None:
    from PIL.PngImagePlugin import PngInfo

    from napari_brickpool.analysis.figure import draw_figure

    figure, corners = draw_figure(pictures)
    panels = [
        {"title": picture.title, "corner": corner, "limits": picture.contrast.limits}
        for picture, corner in zip(pictures, corners, strict=True)
    ]
    notes = PngInfo()
    notes.add_text(RECORD, json.dumps(record | {"panels": panels}))
    with published(path) as draft:
        figure.save(draft, "PNG", pnginfo=notes)


def save_table(path: Path, table: Mapping[str, Any], record: Record) -> None:
    """The record goes into further columns, so that any program still reads it as a table."""
    noted = {name: value for name, value in record.items() if name in _IN_EVERY_ROW}
    noted |= {"masked_by": record["where"]["source"]} if "where" in record else {}
    noted |= {"unit": record["unit"]} if "unit" in record and "unit" not in table else {}
    rows = zip(*(np.atleast_1d(column).tolist() for column in table.values()), strict=True)
    # By the mark at its start a spreadsheet knows UTF-8.
    text: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "backslashreplace", "newline": ""}
    with published(path) as draft, draft.open("w", **text) as file:
        writer = csv.writer(file)
        writer.writerow([*table, *noted])
        writer.writerows(map(_cell, (*row, *noted.values())) for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return "" if math.isnan(value) else value


def _resolution(record: Record) -> dict[str, Any]:
    pixel = record.get("pixel_size_um")
    if "axis" in record and (size := record.get("voxel_size_um")):
        pixel = [size[each] for each in other_axes(AXES.index(record["axis"]))]
    if pixel is None:
        return {}
    per_cm = tuple(_MICROMETRES_PER_CM / side for side in reversed(pixel))
    return {"resolution": per_cm, "resolutionunit": "CENTIMETER"}
