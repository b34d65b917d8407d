"""`Annotations`: what a figure shows besides its pictures, checked before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Shape
from napari_brickpool.model.positions import FIT_VOXELS, POOL_VOXELS, format_xyz, frames, in_frame
from napari_brickpool.model.units import Constants, Triple

GivenMarks = Mapping[str, Any] | ArrayLike

_WHITE = (1, 1, 1)
_COLLECTION_COLOURS = np.array(
    [_WHITE, (0, 1, 1), (0.4, 1, 0.2), (1, 0.5, 1), (1, 1, 0), (1, 0.3, 0.2), (0.4, 0.6, 1)]
)


class Marks(NamedTuple):
    zyx: NDArray[np.float64]
    labels: list[str]
    colours: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Annotations:
    marks: Marks | None = None
    position: Triple | None = None
    """Like the marks, it counts the field's own voxels."""
    position_text: str = ""
    title: str = ""
    magnification: Shape = (1, 1, 1)
    """How many pixels show one voxel, along z, y and x."""


def annotations_of(
    marks: GivenMarks | None,
    position: ArrayLike | None,
    constants: Constants,
    position_text: str = "",
    title: str = "",
) -> Annotations:
    """Check what a caller gave. Without a text, the position is printed in the known frames."""
    point = None
    if position is not None:
        problem = "The position must be three finite numbers: z, y and x."
        if (numbers := _numbers(position, problem)).shape != (3,) or not np.isfinite(numbers).all():
            raise BrickpoolError(problem)
        point = float(numbers[0]), float(numbers[1]), float(numbers[2])
        position_text = position_text or _printed(point, constants)
    return Annotations(None if marks is None else _marks(marks), point, position_text, title)


def _printed(point: Triple, constants: Constants) -> str:
    text = f"x, y, z = {format_xyz(point, 2)} {POOL_VOXELS}"
    if fit := frames(constants).get(FIT_VOXELS):
        text += f" ({format_xyz(in_frame(point, fit), 2)} {FIT_VOXELS})"
    return text


def _marks(given: GivenMarks) -> Marks:
    table = given if isinstance(given, Mapping) else {"zyx": given}
    problem = 'Marks must be z, y, x shaped (N, 3), or a mapping that has those under "zyx".'
    zyx = _numbers(table.get("zyx"), problem)
    if zyx.shape != (0,) and zyx.shape[1:] != (3,):
        raise BrickpoolError(problem)

    def column(name: str, default: Any) -> list[Any]:
        values = np.asarray(table.get(name, [default] * len(zyx)), object)
        if values.shape[:1] != (len(zyx),):
            raise BrickpoolError(f'The marks need one "{name}" for each of {len(zyx):,} point(s).')
        return list(values)

    windings = _numbers(column("winding", np.nan), "The windings of marks must be numbers.")
    texts = zip(column("label", ""), column("note", ""), windings.ravel(), strict=False)
    labels = [
        _text(label) or _text(note) or ("" if np.isnan(winding) else f"{winding:g}")
        for label, note, winding in texts
    ]
    order: dict[str, int] = {}
    numbers = [order.setdefault(str(name), len(order)) for name in column("collection", "")]
    colours = _COLLECTION_COLOURS.take(np.array(numbers, int), 0, mode="wrap")
    if "colour" in table and len(zyx):
        problem = "The colours of marks must be red, green and blue from 0 to 1, shaped (N, 3)."
        if (colours := _numbers(column("colour", _WHITE), problem)).shape != zyx.shape:
            raise BrickpoolError(problem)
    shades = np.round(255 * np.nan_to_num(colours, nan=1).clip(0, 1)).astype(np.uint8)
    return Marks(zyx.reshape(-1, 3), labels, shades)


def _text(cell: Any) -> str:
    """A table's empty cell may be None or NaN."""
    return "" if cell is None or cell != cell else str(cell).strip()


def _numbers(given: Any, problem: str) -> NDArray[np.float64]:
    try:
        return np.asarray(given.cpu() if hasattr(given, "cpu") else given, np.float64)
    except (TypeError, ValueError):
        raise BrickpoolError(problem) from None
