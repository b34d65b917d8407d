"""Boxes of voxels: z, y, x, half-open, in the coordinates of the whole array."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from types import EllipsisType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_brickpool.core.errors import BrickpoolError

AXES = "zyx"
TIME_LABELS, CHANNEL_LABELS = ("t", "time", "frame"), ("c", "ch", "channel", "channels")
"""The names by which files and layers mark an axis of time or of channels."""
MOVIE_AXES = "tyx"
"""A movie is a stack whose first axis is time. It answers to z too."""

Shape = tuple[int, int, int]
Span = tuple[int, int]
"""The first index of a range, and its end, which is excluded."""
Slices = tuple[slice, slice, slice]
Roi = Sequence[slice | int | EllipsisType] | slice | int | str | None
"""What a caller may pass for a region: `np.s_[100:200, :, :]`, None for all, or text such as
"100:200,:,:", "100-199" or "z 100:200, x 5"."""

_SLICE = re.compile(r"(-?\d{1,18})?\s*:\s*(-?\d{1,18})?")
_SPAN = re.compile(r"(\d{1,18})(?:\s*[-\u2010-\u2015\u2212]\s*(\d{1,18}))?")
# In z:10 the colon could belong to the letter or to the range, so that matches neither way.
_LETTERED = re.compile(r"([tzyx])(?:\s*=|:(?=\s*\d+\s*[:-])|(?!:))\s*(.*)", re.IGNORECASE)
_BETWEEN_RANGES = re.compile(r"\s*[,;]\s*|\s+(?=[tzyx])", re.IGNORECASE)
_GROUPED = r"(\d{1,3}(?:,\d{3})+|\d+)?"
_GROUPED_RANGE = re.compile(rf"{_GROUPED}(?:\s*[^\w\s,]\s*{_GROUPED})?")
_RANGE_FORMS = "LO:HI with HI excluded, FIRST-LAST with both included, or one plane"


def triple(values: Any) -> Shape:
    z, y, x = values
    return int(z), int(y), int(x)


def format_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def axis_index(axis: int | str, names: str = AXES) -> int:
    """Turn "z", "y", "x", one of `names` or an axis number, which may be negative, into 0 to 2."""
    if isinstance(axis, str):
        if axis.lower() in (*AXES, *names):
            return (AXES + names).index(axis.lower()) % 3
    elif hasattr(axis, "__index__") and -3 <= axis < 3:
        return operator.index(axis) % 3
    raise BrickpoolError(f"There is no axis {axis!r}. Use {names[0]}, y or x, or 0, 1 or 2.")


def other_axes(axis: int) -> tuple[int, int]:
    """Give the axes of the rows and columns of a preview along `axis`."""
    return ((1, 2), (0, 2), (0, 1))[axis]


def runs(flags: ArrayLike) -> NDArray[np.intp]:
    """Give the start and end of each run of True, shaped `(n, 2)`."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def one_key_per_axis(keys: list[Any], axes: int) -> list[Any]:
    """Fill in whole slices in place of `...`, or else at the end. Extra keys are kept."""
    gap = next((i for i, key in enumerate(keys) if key is Ellipsis), len(keys))
    before, after = keys[:gap], keys[gap + 1 :]
    return before + [slice(None)] * (axes - len(before) - len(after)) + after


@dataclass(frozen=True)
class Region:
    """A box that holds at least one voxel."""

    start: Shape
    stop: Shape

    def __post_init__(self) -> None:
        for name, low, high in zip(AXES, self.start, self.stop, strict=True):
            if low == high:
                raise BrickpoolError(
                    f"The {name} range {low}:{high} is empty. The end is excluded, "
                    f"so one plane is {low}:{low + 1}."
                )
            if low > high:
                raise BrickpoolError(
                    f"The {name} range {low}:{high} is reversed. Put the lower end first: "
                    f"{high}:{low}."
                )

    @classmethod
    def whole(cls, shape: Shape) -> Self:
        return cls((0, 0, 0), shape)

    @classmethod
    def cell(cls, index: Any) -> Self:
        return cls(triple(index), triple(at + 1 for at in index))

    @property
    def shape(self) -> Shape:
        return triple(high - low for low, high in zip(self.start, self.stop, strict=True))

    @property
    def slices(self) -> Slices:
        z, y, x = map(slice, self.start, self.stop)
        return z, y, x

    def strided(self, steps: Shape) -> Slices:
        z, y, x = map(slice, self.start, self.stop, steps)
        return z, y, x

    @property
    def ends(self) -> list[tuple[int, int]]:
        return list(zip(self.start, self.stop, strict=True))

    def covers(self, other: "Region") -> bool:
        return all(
            self.start[axis] <= other.start[axis] and other.stop[axis] <= self.stop[axis]
            for axis in range(3)
        )

    def holds(self, zyx: NDArray[Any]) -> NDArray[np.bool_]:
        """Say which of the `(..., 3)` points lie between its first and last voxels."""
        return np.asarray(((zyx >= self.start) & (zyx <= np.subtract(self.stop, 1))).all(-1))

    def along(self, axis: int, low: int, high: int) -> "Region":
        """Give this region with another range on one axis."""
        start, stop = list(self.start), list(self.stop)
        start[axis], stop[axis] = low, high
        return Region(triple(start), triple(stop))

    def in_bricks(self, brick: Shape) -> "Region":
        """Give the cells of the brick grid that this region meets."""
        return Region(
            triple(low // side for low, side in zip(self.start, brick, strict=True)),
            triple(-(-high // side) for high, side in zip(self.stop, brick, strict=True)),
        )

    def in_voxels(self, side: Shape) -> "Region":
        """Give the voxels that these cells of a grid span."""
        start, stop = (triple(map(operator.mul, end, side)) for end in (self.start, self.stop))
        return Region(start, stop)

    def meet(self, other: "Region") -> "Region | None":
        start, stop = map(max, self.start, other.start), map(min, self.stop, other.stop)
        low, high = triple(start), triple(stop)
        return Region(low, high) if all(map(operator.lt, low, high)) else None

    def clip(self, other: "Region") -> "Region":
        """Give the overlap with another region, which must overlap this one."""
        shared = self.meet(other)
        assert shared is not None
        return shared

    def inside(self, outer: "Region") -> Slices:
        """Give the slices at which this region lies in an array that holds `outer`."""
        start, stop = (map(operator.sub, end, outer.start) for end in (self.start, self.stop))
        z, y, x = map(slice, start, stop)
        return z, y, x

    def select(self, roi: Roi, name: str) -> "Region":
        """Give the part of this region that `roi` asks for. Errors call this region `name`."""
        part, steps = self.select_strided(roi, name)
        if steps != (1, 1, 1):
            raise BrickpoolError(f"A region takes no steps, and {roi!r} has some. Leave them out.")
        return part

    def select_strided(self, roi: Roi, name: str) -> tuple["Region", Shape]:
        """Do as `select` does, but allow steps, and give them too."""
        start, stop, steps = [], [], []
        for axis, asked in enumerate(_three_slices(roi)):
            first, last = self.start[axis], self.stop[axis]
            low = _whole_number(asked.start, first)
            high = _whole_number(asked.stop, last)
            step = _whole_number(asked.step, 1)
            if step < 1:
                raise BrickpoolError(f"The {AXES[axis]} step is {step}. Use 1 or more.")
            if min(low, high) < first or max(low, high) > last:
                raise BrickpoolError(
                    f"The {AXES[axis]} range {low}:{high} reaches outside {name}. "
                    f"Stay within {AXES[axis]} {first}:{last}."
                )
            start.append(low)
            stop.append(high)
            steps.append(min(step, max(high - low, 1)))
        return Region(triple(start), triple(stop)), triple(steps)

    def __str__(self) -> str:
        ranges = zip(AXES, self.start, self.stop, strict=True)
        return ", ".join(f"{name} {low}:{high}" for name, low, high in ranges)


def _three_slices(roi: Roi) -> list[slice]:
    if isinstance(roi, str):
        parts: list[Any] = _typed_ranges(roi)
    elif isinstance(roi, Sequence):
        parts = list(roi)
    else:
        parts = [] if roi is None else [roi]
    parts = one_key_per_axis(parts, 3)
    if len(parts) > 3:
        raise BrickpoolError(f"{roi!r} has more than three ranges. Give z, y and x.")
    return [part if isinstance(part, slice) else _one_plane(part) for part in parts]


def parse_range(text: str) -> slice:
    """Read one z range: LO:HI, of which either may be left out, FIRST-LAST, or one plane."""
    lettered = _LETTERED.fullmatch(bare := text.strip())
    if part := _typed_range(lettered[2] if lettered and lettered[1] in "tTzZ" else bare):
        return part
    raise BrickpoolError(
        f"Cannot read the range {text!r}. Write {_RANGE_FORMS}, in whole numbers without "
        "separators."
    )


def _typed_ranges(roi: str) -> list[slice]:
    """Read ranges that are in the order z, y, x, or that each begin with their axis's letter."""

    def read(word: str) -> slice:
        if part := _typed_range(word):
            return part
        raise BrickpoolError(
            f"Cannot read {word!r} in the region {roi!r}. Write z, y and x as in 1000:2000,:,: or "
            f"name them as in z 1000:2000, x 5. Each is {_RANGE_FORMS}, in whole numbers without "
            "separators."
        )

    text = roi.strip().strip(" []()").removesuffix(".")
    _refuse_thousands(text)
    words = _BETWEEN_RANGES.split(text)
    lettered = list(filter(None, map(_LETTERED.fullmatch, words)))
    if not lettered:
        return list(map(read, words))
    named = {axis_index(match[1], MOVIE_AXES): read(match[2]) for match in lettered}
    if len(named) != len(words):
        raise BrickpoolError(
            f"The region {roi!r} names an axis twice, or has a range with no letter. Name each "
            "once, as in z 1000:2000, x 5."
        )
    return [named.get(axis, slice(None)) for axis in range(3)]


def _typed_range(text: str) -> slice | None:
    if match := _SLICE.fullmatch(text):
        return slice(*(None if end is None else int(end) for end in match.groups()))
    if match := _SPAN.fullmatch(text):
        if (first := int(match[1])) > (last := int(match[2] or first)):
            raise BrickpoolError(
                f"The range {text} is reversed. Put the lower end first: {last}-{first}."
            )
        return slice(first, last + 1)
    return None


def _refuse_thousands(text: str) -> None:
    """Refuse commas that make sense as separators of thousands too, as in 0:1,500."""
    words = text.split(",")[:15]  # three ranges of numbers in the millions have no more
    spans = combinations(range(len(words) + 1), 2)
    for start, stop in sorted(spans, key=lambda span: span[0] - span[1]):  # the longest first
        joined = ",".join(words[start:stop]).strip(" zyxZYX=")
        if stop - start > 1 and (match := _GROUPED_RANGE.fullmatch(joined)):
            ends = [int(end.replace(",", "")) for end in match.groups() if end]
            if ends == sorted(ends) or ",0" in joined:
                raise BrickpoolError(
                    f"{joined!r} in the region could be one range or several. Leave out separators "
                    "of thousands, or put a space after each comma between axes."
                )


def _one_plane(index: Any) -> slice:
    if index is None:
        return slice(None)
    plane = _whole_number(index, 0)
    return slice(plane, plane + 1)


def _whole_number(value: Any, default: int) -> int:
    try:
        return default if value is None else operator.index(value)
    except TypeError:
        raise BrickpoolError(
            f"{value!r} is not a voxel index. Give a region as slices of whole numbers, "
            "as in np.s_[1000:2000, :, :]."
        ) from None
