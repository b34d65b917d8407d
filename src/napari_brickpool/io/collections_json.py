"""Build the JSON of point collections for VC3D and the fitter, on top of the file that was read."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, count
from typing import Any

import numpy as np

from napari_brickpool.io.annotations import NO_COLOUR, VERSION, Collections, Marks

Json = dict[str, Any]

ABSOLUTE, RELATIVE, SAME = ROLES = (
    "abs_winding.json",
    "relative_windings.json",
    "same_windings.json",
)
"""The names by which the fitter knows what a file's winding numbers mean."""

_IS_ABSOLUTE = "winding_is_absolute"
_SAME_COLOUR = 1 / 512


def is_unedited(marks: Marks, old: Marks, sources: list[int | None]) -> bool:
    """Whether `marks` are all of `old` as they were. `sources` gives each one's row in `old`."""
    rows = [row for row in sources if row is not None]
    return (
        len(rows) == len(sources) == len(old.zyx)
        and np.array_equal(marks.zyx, old.zyx[rows])
        and np.array_equal(marks.names, old.names[rows])
        and np.array_equal(marks.windings, old.windings[rows], equal_nan=True)
        and np.array_equal(marks.notes, old.notes[rows])
        and not (np.abs(marks.colours - old.colours[rows]) > _SAME_COLOUR).any()
    )


def as_given(given: Any, value: float) -> Any:
    """Keep a number as the file gives it if it has not changed, so that an int stays one."""
    return given if type(given) is int and given == value else value


def with_note(point: Json, note: str, before: str) -> Json:
    if note == before:
        return point
    return point | {"note": note} if note else {k: v for k, v in point.items() if k != "note"}


def edited_collections(
    marks: Marks, old: Collections, sources: list[int | None], file_name: str
) -> Json:
    """Give `old`'s JSON with `marks` as its points, and with all that VC3D and the fitter need.

    `sources` gives each mark's row in `old`, or None. A colour of NaN leaves the choice open.
    """
    content = old.content or {}
    given: Json = content.get("collections") or {}
    ids = [None if row is None else old.ids[row] for row in sources]
    taken = [*given, *(own for _, own in old.ids)]
    fresh = map(str, count(max([0, *map(_as_id, taken)]) + 1))
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(marks.names):
        rows_of[name].append(row)
    titles = _titles(old.titles, rows_of, ids, fresh)

    collections, used = {}, set[int]()
    for key, name in titles.items():
        collection, rows = dict(given.get(key, {})), rows_of[name]
        stayed = {row: _as_id(at[1]) for row in rows if (at := ids[row]) and at[0] == key}
        in_line = iter(sorted(stayed, key=stayed.__getitem__))  # a file may list "10" before "2"
        rows = [next(in_line) if row in stayed else row for row in rows]
        points = [_point(marks, row, old, sources[row]) for row in rows]
        _set_times(points, [row in stayed for row in rows])
        collection["points"], last = {}, -1
        for row, point in zip(rows, points, strict=True):
            own = at[1] if (at := ids[row]) else ""
            own = own if _as_id(own) > last and _as_id(own) not in used else next(fresh)
            used.add(last := int(own))
            collection["points"][own] = point

        is_named = name == old.titles.get(key) and collection.get("name")
        collection["name"] = str(collection["name"]) if is_named else name
        colour = [float(c) if type(c) is str else c for c in collection.get("color") or ()][:3]
        for row in [*stayed][:1] if key in given else rows[:1]:
            before = old.colours[source] if (source := sources[row]) is not None else math.inf
            change = np.abs(marks.colours[row] - (before if key in given else math.inf))
            if (change > _SAME_COLOUR).any():
                colour = marks.colours[row].tolist()
        collection["color"] = colour if len(colour) == 3 else list(NO_COLOUR)
        notes = dict(found) if isinstance(found := collection.get("metadata"), dict) else {}
        if not isinstance(notes.get(_IS_ABSOLUTE), bool):  # VC3D takes a missing one as true
            notes[_IS_ABSOLUTE] = file_name == ABSOLUTE if file_name in ROLES else key in given
        collections[key if _as_id(key) >= 0 else next(fresh)] = collection | {"metadata": notes}
    return {VERSION: "1"} | content | {VERSION: "1", "collections": collections}


def _as_id(text: str) -> int:
    """Give an id as a number, or -1 if it is no unsigned integer of 64 bits."""
    is_valid = text.isascii() and text.isdecimal() and len(text) < 20
    return int(text) if is_valid else -1


def _titles(
    old: dict[str, str],
    rows_of: dict[str, list[int]],
    ids: list[tuple[str, str] | None],
    fresh: Iterator[str],
) -> dict[str, str]:
    """Name each collection by its id. One whose points all took a new name was renamed."""
    titles, names = dict(old), set(old.values())
    for name, rows in rows_of.items():
        if name not in names:
            left = (at[0] for row in rows if (at := ids[row]) and titles[at[0]] not in rows_of)
            titles[next(left, None) or next(fresh)] = name
    return titles


def _point(marks: Marks, row: int, old: Collections, source: int | None) -> Json:
    point: Json = {}
    if source is not None and old.content:
        key, own = old.ids[source]
        point = old.content["collections"][key]["points"][own]
    xyz, winding = marks.zyx[row, ::-1].tolist(), float(marks.windings[row])
    point = point | {
        "p": list(map(as_given, point.get("p", xyz), xyz)),
        "wind_a": as_given(point.get("wind_a"), winding) if math.isfinite(winding) else None,
    }
    return with_note(point, marks.notes[row], "" if source is None else old.notes[source])


def _set_times(points: list[Json], have_stayed: list[bool]) -> None:
    """Give each point that is new to a line a time, in milliseconds, between its neighbours'."""
    given = [t if type(t := p.get("creation_time")) in (int, float) else None for p in points]
    fixed = [t if has_stayed else None for t, has_stayed in zip(given, have_stayed, strict=True)]
    latest = [*accumulate((math.inf if t is None else t for t in reversed(fixed)), min)][::-1]
    now = time.time_ns() // 10**6
    last: float = -1
    for point, own, kept, limit in zip(points, given, fixed, latest, strict=True):
        wanted = max(now if own is None else own, last + 1)
        point["creation_time"] = last = min(wanted, limit) if kept is None else kept


def fitter_cautions(content: Json, file_name: str) -> list[str]:
    """Say where the fitter would drop or misread the points of a file of that name."""
    found: dict[str, list[str]] = defaultdict(list)
    for key, collection in (content.get("collections") or {}).items():
        windings = [point.get("wind_a") for point in (collection.get("points") or {}).values()]
        given = [float(winding) for winding in windings if winding is not None]
        notes = collection.get("metadata")
        is_absolute = notes.get(_IS_ABSOLUTE) if isinstance(notes, dict) else None
        faults = {
            "The fitter drops the points without a winding number from {}.": (
                0 < len(given) < len(windings)
            ),
            f"In {ABSOLUTE} the fitter needs winding numbers above 0. Correct {{}}.": (
                file_name == ABSOLUTE and min(given, default=0) <= 0
            ),
            f"In {RELATIVE} the fitter needs two winding numbers or more in a collection. "
            "Correct {}.": file_name == RELATIVE and len(given) < 2,
            f"In {SAME} the fitter expects no winding numbers. Remove them from {{}}.": (
                file_name == SAME and bool(given)
            ),
            f"The fitter goes by the name {file_name}, which contradicts {_IS_ABSOLUTE} in {{}}.": (
                file_name in (ABSOLUTE, RELATIVE) and is_absolute is (file_name != ABSOLUTE)
            ),
        }
        for text in (text for text, applies in faults.items() if applies and windings):
            found[text].append(f"{str(collection.get('name') or key)!r:.40}")
    return [text.format(_listed(names)) for text, names in found.items()]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 3:,} more" * (len(names) > 3)
    return f"the collection{'s' * (len(names) > 1)} {', '.join(names[:3])}{more}"
