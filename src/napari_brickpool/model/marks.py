"""Marks: the points that a user has placed, and the edits to a file of points.

An imported file is never copied into the workspace. Its set holds only what differs from it.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator

from napari_brickpool.model.results import Table
from napari_brickpool.model.units import Triple

MarkKind = Literal["points", "umbilicus"]

_COLOURS = ((0, 0.9, 0.9), (1, 0.3, 1), (0.2, 0.9, 0.2), (1, 0.85, 0), (1, 0.4, 0.2))
_SAME_PLACE = 0.01
"""Voxels. A file rounds the coordinates that it is given."""
_COLUMNS = {"collection": object, "winding": float, "note": object, "key": object}


@dataclass(frozen=True)
class Import:
    path: str = ""
    frame: str = ""
    """What the file counts in, if the user has said so."""


@dataclass(frozen=True)
class Mark:
    zyx: Triple
    """In the voxels of the frame."""
    collection: str
    winding: float | None = None
    note: str = ""
    key: str = ""
    """Names the point of the file that it stands in for. It is empty for a new point."""
    is_in_place: bool = False
    """Whether it lies where that point does, in whichever frame the file is taken."""


@dataclass(frozen=True)
class MarkSet:
    """What one layer shows, and what is saved as one file."""

    name: str
    kind: MarkKind = "points"
    file: Import = Import()
    marks: tuple[Mark, ...] = ()
    removed: tuple[str, ...] = ()
    """The keys of the file's points that were deleted."""

    @property
    def is_edited(self) -> bool:
        return bool(self.marks or self.removed)

    def table(self, imported: Table | None) -> Table:
        """Apply the edits to the file's points. New points come last.

        The columns are those of a `Mark`, "colour", and "mark", which is the index in `marks`,
        or -1 for a point that is as the file has it.
        """
        own = {
            name: np.array([getattr(each, name) for each in self.marks], kind)
            for name, kind in _COLUMNS.items()
        }
        own["zyx"] = np.array([each.zyx for each in self.marks], float).reshape(-1, 3)
        own["mark"] = np.arange(len(self.marks))
        known = (
            dict(zip(imported["collection"], imported["colour"], strict=True)) if imported else {}
        )
        for name in own["collection"]:
            known.setdefault(name, _COLOURS[len(known) % len(_COLOURS)])
        own["colour"] = np.array([known[name] for name in own["collection"]], float).reshape(-1, 3)
        if imported is None:
            return own
        count, removed = len(imported["key"]), set(self.removed)
        rows = {key: row for row, key in enumerate(imported["key"]) if key not in removed}
        new = []
        for row, mark in enumerate(self.marks, count):
            if mark.key in rows:
                if mark.is_in_place:
                    own["zyx"][row - count] = imported["zyx"][rows[mark.key]]
                rows[mark.key] = row
            else:
                new.append(row)
        both, order = imported | {"mark": np.full(count, -1)}, [*rows.values(), *new]
        return {name: np.concatenate((both[name], own[name]))[order] for name in own}

    def edited(
        self,
        table: Table,
        changed: Mapping[int, Mapping[str, Any]] | None = None,
        deleted: Collection[int] = (),
        added: Iterable[Mark] = (),
    ) -> Self:
        """Change some values of some rows of its `table`, delete other rows, and add marks."""
        marks = dict(enumerate(self.marks))
        for row, changes in (changed or {}).items():
            index = int(table["mark"][row])
            stays = "zyx" not in changes and (index < 0 or self.marks[index].is_in_place)
            mark = replace(mark_at(table, row), is_in_place=stays, **changes)
            marks[index if index >= 0 else -1 - row] = mark
        for row in deleted:
            marks.pop(int(table["mark"][row]), None)
        removed = *self.removed, *filter(None, (table["key"][row] for row in deleted))
        return replace(self, marks=(*marks.values(), *added), removed=removed)

    def without_saved(self, imported: Table) -> Self:
        """Drop the edits that the file has by now, which would otherwise apply a second time."""
        if not self.is_edited:
            return self
        from scipy.spatial import KDTree  # only here, because it is slow to import

        keys, places = set(imported["key"]), np.reshape([m.zyx for m in self.marks], (-1, 3))
        nearby = KDTree(imported["zyx"]).query_ball_point(places, _SAME_PLACE, p=np.inf)
        replaced = {*self.removed, *(mark.key for mark in self.marks)}

        def is_saved(mark: Mark, rows: list[int]) -> bool:
            return any(
                (there.key == mark.key or (there.key not in replaced and mark.key not in keys))
                and (self.kind == "umbilicus" or _said(there) == _said(mark))
                for there in (mark_at(imported, row) for row in rows)
            )

        marks = tuple(
            m for m, rows in zip(self.marks, nearby, strict=True) if not is_saved(m, rows)
        )
        return replace(self, marks=marks, removed=tuple(k for k in self.removed if k in keys))


def _said(mark: Mark) -> tuple[str, float | None, str]:
    return mark.collection, mark.winding, mark.note


def mark_at(table: Table, row: int) -> Mark:
    (z, y, x), winding = table["zyx"][row].tolist(), float(table["winding"][row])
    number = None if np.isnan(winding) else winding
    return Mark((z, y, x), table["collection"][row], number, table["note"][row], table["key"][row])


def umbilicus_set(name: str, points: Any, confidence: Any) -> MarkSet:
    """Make a set of an umbilicus that was found. Each point notes the confidence in it."""
    marks = (
        Mark((z, y, x), "umbilicus", note=f"confidence {own:.2f}")
        for (z, y, x), own in zip(points.tolist(), confidence, strict=True)
    )
    return MarkSet(name, "umbilicus", marks=tuple(marks))


def labels_of(table: Table) -> list[str]:
    """Give the text beside each point: its winding number and its note."""
    return [
        " ".join(filter(None, ("" if np.isnan(winding) else f"w{winding:g}", note)))
        for winding, note in zip(table["winding"], table["note"], strict=True)
    ]


def free_name(wanted: str, sets: Iterable[MarkSet]) -> str:
    taken = {each.name for each in sets}
    names = (f"{wanted} ({n})" if n > 1 else wanted for n in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def keeping(
    sets: tuple[MarkSet, ...], others: Iterable[MarkSet], known: Iterable[MarkSet] = ()
) -> tuple[MarkSet, ...]:
    """Add, as further sets, those edits of `others` that neither `sets` nor `known` have."""
    present = (*sets, *known)
    marks = {mark for each in present for mark in each.marks}
    removed = {(each.file.path, key) for each in present for key in each.removed}
    for other in others:
        lost = tuple(mark for mark in other.marks if mark not in marks)
        if lost or {(other.file.path, key) for key in other.removed} - removed:
            # The edits to a file mean something only together, and with that file.
            kept = other if other.file.path else replace(other, marks=lost)
            is_taken = any(each.name == other.name for each in sets)
            name = free_name(other.name + ", kept" * is_taken, sets)
            sets = (*sets, replace(kept, name=name))
    return sets


def _with_own_names(sets: tuple[MarkSet, ...]) -> tuple[MarkSet, ...]:
    if len({each.name for each in sets}) < len(sets):
        raise ValueError("expected a different name for each")
    return sets


MarkSets = Annotated[tuple[MarkSet, ...], AfterValidator(_with_own_names)]
