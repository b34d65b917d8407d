"""Write files with a record of what they show. Each appears whole or not at all."""

import csv
import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.annotations import Annotations
from napari_brickpool.analysis.sharing import shareable, short_names, without_folders
from napari_brickpool.analysis.targets import CSR, NPY, Target
from napari_brickpool.core.region import MOVIE_AXES, axis_index, format_shape, other_axes
from napari_brickpool.io.atomic_write import published
from napari_brickpool.io.export_records import CHECKSUM, record_file
from napari_brickpool.model.queries.viewing import Written
from napari_brickpool.model.results import RECORD, Picture, Record

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_IN_EVERY_ROW = ("source", "field", "region", "statistic")
_MICROMETRES_PER_CM = 10_000
_SHORTEST_FRAME_MS = 20
"""Browsers slow a GIF down if its frames are any shorter."""


def save_values(target: Target, values: NDArray[Any], record: Record) -> Written:
    """Write exact values, in the format that the target's ending names."""
    record = record | {"shape": list(values.shape)}
    (_save_csr if target.suffix == CSR else _save_array)(target, values, record)
    content = f"{format_shape(values.shape)} {values.dtype}, {record['unit']}"
    return written(target.path, record, content)


def written(path: Path, record: Record, content: str) -> Written:
    if "brightest_index" in record:
        content += f"; the brightest is {record['axis']} = {record['brightest_index']}"
    if "mu" in record:
        content += f"; mu = {record['mu']:g}"
    return Written(str(path), record["statistic"], content)


def _save_array(target: Target, values: NDArray[Any], record: Record) -> None:
    """Write exact values: a TIFF with a page for each channel, or `.npy` with a JSON beside it."""
    import tifffile

    record = shareable(record)
    content = io.BytesIO()  # on a file, both would overlook a full disk at their last flush
    if is_npy := target.suffix == NPY:
        np.save(content, values)
        record[CHECKSUM] = google_crc32c.value(content.getvalue())
    else:
        layout = {"photometric": "minisblack", **_resolution(record)}
        tifffile.imwrite(content, values, metadata={RECORD: record}, **layout)
    notes = (json.dumps(record, indent=2) + "\n").encode()
    save_bytes(target, content.getbuffer(), notes if is_npy else None)


def save_bytes(target: Target, content: bytes | memoryview, notes: bytes | None = None) -> None:
    """Write a finished file. `notes` are the record that goes beside a `.npy`."""
    with _draft_of(target) as draft:
        draft.write_bytes(content)
        if notes is not None:
            with published(record_file(target.path)) as beside:
                beside.write_bytes(notes)
                # Two files cannot be replaced in one step. The old array goes first and the new
                # one comes last, so that a kill in between leaves only a record.
                target.path.unlink(missing_ok=True)


def _save_csr(target: Target, values: NDArray[Any], record: Record) -> None:
    """Write what `scipy.sparse.save_npz` would of `bp.to_csr`, and the record as one more entry."""
    from scipy import sparse

    rows = values.reshape(-1, values.shape[-1])
    kept = np.nonzero(~np.isnan(rows) if rows.dtype.kind == "f" else rows)
    data = rows[kept].astype(np.int32 if rows.dtype == np.uint16 else rows.dtype)
    index = np.int32 if rows.size < 2**31 else np.int64
    matrix = sparse.csr_array((data, np.array(kept, index)), shape=rows.shape)
    parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    parts |= {"format": b"csr", "_is_array": True, RECORD: json.dumps(shareable(record))}
    with _draft_of(target) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **parts)


def save_png(
    target: Target, pictures: Sequence[Picture], record: Record, notes: Annotations | None = None
) -> None:
    """Write a figure. Each panel's record has what differs from that of the whole."""
    from napari_brickpool.analysis.figure import draw_figure

    notes, whole = notes or Annotations(), shareable(record)
    pictures = [replace(picture, record=shareable(picture.record)) for picture in pictures]
    figure, corners = draw_figure(pictures, notes)
    panels = [
        {key: value for key, value in picture.record.items() if whole.get(key) != value}
        | {"title": picture.title, "corner": corner, "shape": picture.pixels.shape[:2]}
        | {"limits": picture.contrast.limits}
        for picture, corner in zip(pictures, corners, strict=True)
    ]
    position = {} if notes.position is None else {"position": notes.position}
    times = {} if max(notes.magnification) == 1 else {"magnification": notes.magnification}
    save_image(target, figure, record | position | times | {"panels": panels})


def save_image(target: Target, image: "Image", record: Record) -> None:
    """Write a finished image as a PNG."""
    from PIL.PngImagePlugin import PngInfo

    notes = PngInfo()
    notes.add_text(RECORD, json.dumps(shareable(record)))
    with _draft_of(target) as draft:
        image.save(draft, "PNG", pnginfo=notes)


def save_animation(
    target: Target, frames: Sequence[NDArray[np.uint8]], seconds: float, record: Record
) -> None:
    """Write opaque RGBA frames as a GIF that repeats every so many seconds."""
    from PIL import Image

    first, *others = (Image.fromarray(each).convert("RGB") for each in frames)
    timing = {"duration": max(1000 * seconds / len(frames), _SHORTEST_FRAME_MS), "loop": 0}
    with _draft_of(target) as draft:
        note = json.dumps({RECORD: shareable(record)})
        first.save(draft, "GIF", save_all=True, append_images=others, comment=note, **timing)


def save_table(target: Target, table: Mapping[str, Any], record: Record) -> None:
    """Write a CSV. The record goes into further columns, so that it stays a plain table.

    `formats.records` lists the columns by which such a table is known again.
    """
    record = shareable(record)
    noted = {name: value for name, value in record.items() if name in _IN_EVERY_ROW}
    noted |= {"masked_by": record["where"]["source"]} if "where" in record else {}
    noted |= {"unit": record["unit"]} if "unit" in record and "unit" not in table else {}
    columns = {name: np.atleast_1d(column).tolist() for name, column in table.items()}
    if "surface" in columns:
        columns["surface"] = short_names(columns["surface"])
    if "problem" in columns:
        columns["problem"] = list(map(without_folders, columns["problem"]))
    rows = zip(*columns.values(), strict=True)
    # By the mark at its start a spreadsheet knows UTF-8.
    text: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "backslashreplace", "newline": ""}
    with _draft_of(target) as draft, draft.open("w", **text) as file:
        writer = csv.writer(file)
        writer.writerow([*table, *noted])
        writer.writerows(map(_cell, (*row, *noted.values())) for row in rows)


@contextmanager
def _draft_of(target: Target) -> Iterator[Path]:
    with published(target.path) as draft:
        target.check([target.suffix])  # again, since a file may have come during the work
        yield draft


def _cell(value: Any) -> Any:
    """Format a cell. Text that looks like a formula is quoted, or a spreadsheet would run it."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return "" if math.isnan(value) else value


def _resolution(record: Record) -> dict[str, Any]:
    pixel = record.get("pixel_size_um")
    if "axis" in record and (size := record.get("voxel_size_um")):
        pixel = [size[each] for each in other_axes(axis_index(record["axis"], MOVIE_AXES))]
    if pixel is None:
        return {}
    per_cm = tuple(_MICROMETRES_PER_CM / side for side in reversed(pixel))
    return {"resolution": per_cm, "resolutionunit": "CENTIMETER"}
