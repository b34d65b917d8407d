"""Write points that may have been edited, keeping all that was not."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.targets import CSV, Target
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.annotations import NO_NAME, Marks, parse_collections, texts
from napari_brickpool.io.collections_json import (
    ROLES,
    edited_collections,
    fitter_cautions,
    is_unedited,
)
from napari_brickpool.io.mark_files import write_text
from napari_brickpool.io.point_table import Row, format_table
from napari_brickpool.model.positions import FIT_VOXELS, FRAME_NAMES, Frame
from napari_brickpool.model.sections import Points
from napari_brickpool.sheets.checks import coordinates
from napari_brickpool.sheets.frames import Setting, UnknownFrame, are_alike
from napari_brickpool.sheets.originals import Original

JSON = ".json"


@dataclass(frozen=True)
class Written:
    summary: str
    cautions: list[str]
    """Where the fitter would drop or misread what was written."""

    def __str__(self) -> str:
        return " ".join([self.summary, *self.cautions])


def save_points(
    target: Target, marks: Marks, setting: Setting, given: str | float, original: Original | None
) -> Written:
    """Write marks in the setting's voxels as JSON or CSV, counted in the frame `given`."""
    check_suffix(target, "points", JSON, CSV)
    frame, name = frame_to_write(setting, given), target.path.name
    base = original or Original(target.path, '{"collections": {}}', frame)
    old = parse_collections(base.text, base.path)
    sources, is_unmoved = matched(marks, old, base.frame)
    is_unmoved &= are_alike(frame, base.frame)
    marks = replace(marks, zyx=in_frame(marks.zyx, frame, old.zyx, sources, is_unmoved))
    cautions = []
    if target.suffix == CSV:
        others = [old.others[row] if row is not None and old.others else {} for row in sources]
        columns = marks.zyx.tolist(), marks.names, marks.windings.tolist(), marks.notes, others
        text = format_table(list(map(Row, *columns)), _short_name(frame))
    elif original and old.content and is_unedited(marks, old, sources):
        text = old.text + "\n"
        if name in ROLES and name != original.path.name:
            cautions = fitter_cautions(old.content, name)
    else:
        sources = sources if old.content else [None] * len(sources)
        content = edited_collections(marks, old, sources, name)
        text, cautions = json.dumps(content, indent=1) + "\n", fitter_cautions(content, name)
    if name in ROLES and not is_fit(frame, setting):
        cautions.append(f"The fitter takes {name} as fit voxels, and this one is in {unit(frame)}.")
    write_text(target.path, text, target.force, target.inputs)
    what = f"{counted(len(marks.zyx), 'point')} in {counted(len(set(marks.names)), 'collection')}"
    return Written(f"Wrote {what} to {name}, in {unit(frame)}.", cautions)


def as_marks(columns: Mapping[str, Any], key: str = "key") -> Marks:
    """Check a caller's columns. Only `zyx` is needed, and one value stands for a whole column."""
    if "zyx" not in columns:
        raise BrickpoolError('The points lack "zyx". Give it as z, y, x numbers, shaped (N, 3).')
    zyx = coordinates("points", columns["zyx"], "N, 3", may_lack=True)
    zyx = coordinates("points", zyx, "N, 3") if len(zyx) else np.empty((0, 3))

    def column(name: str, default: Any, kind: type, *sides: int) -> NDArray[Any]:
        try:
            values: NDArray[Any] = np.asarray(columns.get(name, default), kind)
            is_one = values.ndim <= len(sides)
            if (is_one or len(values) == len(zyx)) and not (
                kind is float and np.isinf(values).any()
            ):
                return np.broadcast_to(values, (len(zyx), *sides))
        except (ValueError, TypeError):
            pass
        each = "text" if kind is object else f"{'three numbers' if sides else 'a number'} or NaN"
        raise BrickpoolError(
            f'Cannot use that as "{name}". Give {each} for each of the {len(zyx):,} points.'
        )

    return Marks(
        zyx,
        texts(name or NO_NAME for name in texts(column("collection", "", object))),
        column("winding", np.nan, float),
        texts(column("note", "", object)),
        column("colour", np.nan, float, 3).clip(0, 1),
        texts(column(key, "", object)),
    )


def matched(marks: Marks, old: Marks, frame: Frame) -> tuple[list[int | None], NDArray[np.bool_]]:
    """Give each mark's row in `old`, which counts in `frame`, and its coordinates that stayed.

    Of several marks with one key, the one that moved least is the old point, and the rest are new.
    """
    row_of = {key: row for row, key in enumerate(old.keys)}
    rows = np.array([row_of.get(key, -1) for key in marks.keys], int)
    before = np.vstack([frame.to_voxels(old.zyx), np.full(3, np.nan)])[rows]
    sources: list[int | None] = [None] * len(rows)
    for index in np.argsort(np.abs(marks.zyx - before).sum(1), kind="stable"):
        sources[index] = row_of.pop(marks.keys[index], None)
    has_source = np.array([source is not None for source in sources], bool)
    return sources, is_near(marks.zyx, before) & has_source[:, None]


def is_near(first: Any, second: Any) -> NDArray[np.bool_]:
    """Say which coordinates differ by no more than a trip through float32 would make them."""
    return np.asarray(np.isclose(first, second, rtol=2**-23, atol=1e-9))


def in_frame(
    zyx: Points, frame: Frame, old: Points, sources: list[int | None], is_kept: NDArray[np.bool_]
) -> Points:
    """Convert voxels to `frame` without the noise of scaling, and take kept ones from `old`."""
    tidy = np.reshape([float(f"{value:.14g}") for value in frame.from_voxels(zyx).flat], (-1, 3))
    rows = np.array([-1 if source is None else source for source in sources], int)
    return np.where(is_kept, np.vstack([old, np.zeros(3)])[rows], tidy)


def frame_to_write(setting: Setting, given: str | float) -> Frame:
    try:
        return setting.frame(given)
    except UnknownFrame as error:
        raise BrickpoolError(f'{error} Give that number as the frame, or "pool".') from None


def is_fit(frame: Frame, setting: Setting) -> bool:
    """Whether a frame may be the fitter's. Where the dataset lacks that, a bare scale may be."""
    if FIT_VOXELS in setting.known:
        return are_alike(frame, setting.frame(FIT_VOXELS))
    return frame.name not in FRAME_NAMES.values()


def check_suffix(target: Target, what: str, *suffixes: str) -> None:
    if target.suffix not in suffixes:
        raise BrickpoolError(
            f"Cannot write {what} to {target.path}. End the name in {' or '.join(suffixes)}."
        )


def unit(frame: Frame) -> str:
    return frame.name if frame.name in FRAME_NAMES.values() else str(frame)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _short_name(frame: Frame) -> str:
    names = {name: short for short, name in FRAME_NAMES.items()}
    return names.get(frame.name, repr(frame.world.size[0]).removesuffix(".0"))
