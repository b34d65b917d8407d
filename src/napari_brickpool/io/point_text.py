"""Parse points from text, with z, y and x on each line unless a header gives another order."""

import csv
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|//")
"""Matches the start of a comment, but not a spreadsheet's error such as #REF!."""
_AXIS = re.compile(r"(?<![a-z])[zyx](?![a-z])")
_ORDER = re.compile(r"\b([zyx])\W*([zyx])\W*([zyx])\b")
_UNIT = re.compile(r"\s*[(\[][^,;]*?[)\]]")
_ADD_HEADER = "Put a header line above the numbers that names the columns, such as z, y, x."


@dataclass(frozen=True)
class _Columns:
    count: int
    zyx: tuple[int, ...]


_PLAIN = _Columns(3, (0, 1, 2))


def parse_points(text: str, name: str) -> NDArray[np.float64]:
    """Give `(N, 3)` z, y, x. Titles, comments and empty lines are left out, and nothing else is."""
    lines = [line.strip("\ufeff\x1a ") for line in text.splitlines()]
    rows = [_cells(_COMMENT.split(line)[0]) for line in lines]
    first = next((index for index, row in enumerate(rows) if _holds_numbers(row)), None)
    if first is None:
        return np.empty((0, 3))
    columns, points = _columns(lines[:first], rows[first], name), []
    for index, cells in enumerate(rows[first:], first):
        row = list(filter(None, cells)) if columns is _PLAIN else cells  # tabs line up columns
        if not row:
            continue
        is_complete = max(columns.zyx) < len(row) <= columns.count
        if not is_complete or not all(_NUMBER.fullmatch(row[each]) for each in columns.zyx):
            raise BrickpoolError(
                f"{name} has {lines[index]!r:.60} on line {index + 1}, which is no point. Give z, "
                "y and x on each line, with a point for decimals and nothing between thousands. "
                "Further columns need a header line."
            )
        points.append([float(row[each]) for each in columns.zyx])
    return np.array(points)


def _cells(line: str) -> list[str]:
    """Split by one kind of separator, or "1,200 300" would pass for three numbers."""
    separator = next((each for each in ";\t," if each in line.strip()), None)
    try:
        cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
    except csv.Error:
        return [line]
    cells = [cell.strip().strip("\"'").removesuffix(",") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _holds_numbers(row: list[str]) -> bool:
    """Tell a row of points, even a mistyped one, from a title that has a number in it."""
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in row]
    return sum(numbers) > 1 or any(numbers[:1]) or bool(row and re.fullmatch(r"[\d\W]*\d", row[0]))


def _columns(above: list[str], first_row: list[str], name: str) -> _Columns:
    """Find the order in the lines above the points. NumPy writes its header as a comment."""
    above = [line.lower() for line in above if _cells(line)]
    plain = [line for line in above if not _COMMENT.match(line)]
    for line in (*plain[::-1], *above[::-1]):
        cells = _cells(_UNIT.sub("", _COMMENT.sub("", line).strip(" ")))
        axes = ["".join(_AXIS.findall(cell)) for cell in cells]
        are_names = len(cells) == len(first_row) and not any(" " in cell for cell in cells)
        if (line in plain or are_names) and all(axes.count(axis) == 1 for axis in "zyx"):
            return _Columns(len(cells), tuple(map(axes.index, "zyx")))
    for line in above:
        is_header = line in plain[-1:] and len(list(filter(None, _cells(line)))) == 3
        orders = {"".join(found) for found in _ORDER.findall(line)}
        if is_header or orders - {"zyx"}:
            raise BrickpoolError(
                f"{name} has the line {line!r:.60}, which leaves the order of its columns in "
                f"doubt. {_ADD_HEADER}"
            )
    return _PLAIN
