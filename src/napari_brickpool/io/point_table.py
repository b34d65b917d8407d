"""Points as CSV with named columns: written, and read again as a spreadsheet may save them."""

import csv
import io
import math
import re
from dataclasses import dataclass
from itertools import islice

from napari_brickpool.core.errors import BrickpoolError

COLUMNS = ("x", "y", "z", "collection", "winding", "note", "frame")

_NAPARI = {"axis-0": "z", "axis-1": "y", "axis-2": "x"}
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_DECIMAL = re.compile(r"(?![-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$)[-+]?[0-9]*([.,])[0-9]+([eE].+)?")
"""Matches a number whose point or comma cannot stand between thousands."""
_FORMULA = re.compile(r"'* *[-+=@\t\r\n]")
"""Matches text that a spreadsheet would run, behind however many quotes that prevent it."""
_MOST_TITLE_LINES = 50


@dataclass(frozen=True)
class Row:
    zyx: list[float]
    collection: str
    winding: float
    note: str
    others: dict[str, str]
    """The cells of any further columns."""


def format_table(rows: list[Row], frame: str) -> str:
    others = list(dict.fromkeys(name for row in rows for name in row.others))
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*COLUMNS, *map(_as_cell, others)])
    for row in rows:
        x, y, z, winding = (
            "" if math.isnan(number) else repr(number).removesuffix(".0")
            for number in (*row.zyx[::-1], row.winding)
        )
        cells = (row.others.get(name, "") for name in others)
        further = (cell if _NUMBER.fullmatch(cell) else _as_cell(cell) for cell in cells)
        collection, note = _as_cell(row.collection), _as_cell(row.note)
        writer.writerow([x, y, z, collection, winding, note, frame, *further])
    return "\ufeff" + text.getvalue()  # by the mark at its start a spreadsheet knows UTF-8


def parse_table(text: str, name: str) -> tuple[list[Row], str]:
    """Give the rows, and the frame that they state. That is empty if they state none."""
    try:
        separator, ((_, header), *lines) = _lines(text, name)
    except csv.Error as error:
        raise BrickpoolError(f"{name} is not valid CSV: {error}. Check its quotes.") from None
    columns, frame = _columns(header, name)
    table: dict[int, dict[str, str]] = {}
    for line, cells in lines:
        if "".join(cells[len(columns) :]).strip():
            raise BrickpoolError(
                f"{name} has more cells on line {line} than its header names. Put quotes around "
                "text that holds the separator, and use a point for decimals."
            )
        table[line] = dict.fromkeys(COLUMNS, "") | dict(zip(columns, cells, strict=False))
    numbers = (row[column].strip() for row in table.values() for column in (*"zyx", "winding"))
    signs = {match[1] for match in map(_DECIMAL.fullmatch, numbers) if match}
    # Spreadsheets take semicolons where a point may stand between thousands.
    signs |= set() if separator == ";" else {"."}
    as_plain = str.maketrans({".": " "} | dict.fromkeys(sorted(signs)[:1], "."))

    def number(line: int, column: str) -> float:
        cell = table[line][column].strip()
        if column == "winding" and cell.lower() in ("", "nan"):
            return math.nan
        if _NUMBER.fullmatch(plain := cell.translate(as_plain)):
            return float(plain)
        raise BrickpoolError(
            f"{name} has {cell!r:.40} as {column} on line {line}, which is no number or could be "
            "two different ones. Use a point for all decimals, and nothing between thousands."
        )

    stated = sorted({row["frame"].strip().lower() for row in table.values()} - {""})
    if len(stated) > 1:
        raise BrickpoolError(
            f"{name} gives both {stated[0]!r:.40} and {stated[1]!r:.40} as its frame. Keep the "
            "points of one frame in a file."
        )
    rows = [
        Row(
            [number(line, axis) for axis in "zyx"],
            _as_text(row["collection"]),
            number(line, "winding"),
            _as_text(row["note"]),
            {key: _as_text(cell) for key, cell in row.items() if key not in ("", *COLUMNS)},
        )
        for line, row in table.items()
    ]
    frame = next(iter(stated), frame)
    return rows, frame.replace(",", ".") if _DECIMAL.fullmatch(frame) else frame


def _lines(text: str, name: str) -> tuple[str, list[tuple[int, list[str]]]]:
    """Give the separator, and the header and all rows that hold text with their line numbers."""
    lines = io.StringIO(text, newline="").readlines()
    for above, line in enumerate(islice(lines, _MOST_TITLE_LINES)):
        for separator in ",;\t":
            is_padded = f"{separator} " in line
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=is_padded))
            names = {cell.strip().lower() for cell in header}
            if names >= {*"zyx"} or names >= {*_NAPARI}:
                rows = csv.reader(
                    lines[above:], delimiter=separator, skipinitialspace=is_padded, strict=True
                )
                return separator, [(above + rows.line_num, r) for r in rows if "".join(r).strip()]
    raise BrickpoolError(
        f"{name} has no header line that names the columns x, y and z, so their order is in "
        "doubt. Add one, with commas, semicolons or tabs between the names."
    )


def _columns(header: list[str], name: str) -> tuple[list[str], str]:
    """Give each column's name, and the frame that the header implies. Ours go by lower case."""
    known = {column: column for column in COLUMNS} | _NAPARI
    given = [cell.strip() for cell in header]
    columns = [known.get(cell.lower(), _as_text(cell)) for cell in given]
    if twice := [column for column in columns if column and columns.count(column) > 1]:
        raise BrickpoolError(f"{name} has two columns for {twice[0]!r:.40}. Remove one of them.")
    if "axis-3" in (names := [cell.lower() for cell in given]):
        raise BrickpoolError(
            f"{name} has more than three axes, so it is in doubt which are z, y and x. Name those "
            "three columns z, y and x, and remove the other axes."
        )
    return columns, "pool" if "axis-0" in names else ""


def _as_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _as_text(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
