"""Read `cells`, the list that says which of an offset's maps applies to each slice."""

import os
import re
from typing import Any

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.files import read_start, read_text
from napari_brickpool.io.maps import local_file, read_map
from napari_brickpool.io.paths import file_stamp
from napari_brickpool.model.index_lists import Indices, typed_numbers, whole_numbers

_NO_CONTENT = re.compile(r"[\ufeff\x1a\s,;]*(#(\s.*)?)?")
"""Matches a blank line or a comment, but not a spreadsheet's #N/A."""


def is_typed(cells: str) -> bool:
    return re.fullmatch(r"[-\d\s,;.\[\]()]+", cells) is not None and not os.path.lexists(cells)


def read_cells(cells: Any) -> Indices:
    if isinstance(cells, str) and is_typed(cells):
        return typed_numbers(cells, "the cells")
    if not isinstance(cells, str | os.PathLike):
        return whole_numbers(cells, "cells")
    path = local_file(cells)
    if read_start(path, file_stamp(path), 2) in (b"\x93N", b"PK"):
        return whole_numbers(read_map(path).squeeze(), f"the cells in {path}")
    text = read_text(path).replace('"', " ")
    lines = [line for line in text.splitlines() if not _NO_CONTENT.fullmatch(line)]
    return typed_numbers(_as_one_list(lines, path), str(path))


def cells_of(
    used: Indices, cells: Indices, named: Indices | None, ends: tuple[int, int], whole: int
) -> Indices:
    """Give each `used` slice's cell. By its length, `cells` lists `named`, the region or all."""
    low, high = ends
    if named is not None and len(cells) == len(named):
        order = np.argsort(named)
        return cells[order[np.searchsorted(named, used, sorter=order)]]
    if len(cells) in (high - low, whole):
        return cells[used - (low if len(cells) == high - low else 0)]
    counts = {whole: "of the array", high - low: "of the region"}
    counts |= {} if named is None else {len(named): "named"}
    wanted = " or ".join(f"{what} ({count:,})" for count, what in sorted(counts.items()))
    raise BrickpoolError(f"There are {len(cells):,} cells. Give one for each slice {wanted}.")


def _as_one_list(lines: list[str], path: object) -> str:
    """Join the lines. A table is refused, because its columns would run together."""
    if len(lines) > 1 and any(re.search(r"\d[\s,;]+\d", line) for line in lines):
        raise BrickpoolError(f"{path} has several rows and columns. Give one row or one column.")
    return "\n".join(lines)
