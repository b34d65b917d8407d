"""Lists of whole numbers as users give them: the slices of a preview, and the cell of each."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Region

Indices = NDArray[np.intp]
Picked = str | slice | ArrayLike
"""What a caller may pass for slices: "0:500:4", "3, 7, 20-40", a slice or some integers."""

_NUMBER = "([0-9]{1,9})"
_SPAN = re.compile(f"{_NUMBER}(?:-{_NUMBER})?")
_STEPPED = re.compile(f"{_NUMBER}?:{_NUMBER}?(?::{_NUMBER}?)?")
_MOST_PARTS = 2**16


def pick_slices(slices: Picked, region: Region, axis: int) -> Indices:
    """List the slices in the order given, each once. All must lie in `region`."""
    low, high = region.ends[axis]

    def check(first: int, last: int) -> None:
        if first < low or last >= high:
            raise BrickpoolError(
                f"The slice {first if first < low else last} is outside the region. Stay within "
                f"{AXES[axis]} {low}:{high}, whose last is {high - 1}."
            )

    if isinstance(slices, str | slice | range):
        parts = _typed_parts(slices) if isinstance(slices, str) else [slices]
        seen: dict[int, None] = {}
        for part in dict.fromkeys(_as_range(each, low, high) for each in parts):
            check(min(part[0], part[-1]), max(part[0], part[-1]))
            seen |= dict.fromkeys(part)
        indices = np.array(list(seen), np.intp)
    else:
        indices = whole_numbers(slices, "slices")
    if not len(indices):
        raise BrickpoolError("No slice is given. Name some, as in 0:500:4 or 3, 7, 20-40.")
    check(int(indices.min()), int(indices.max()))
    return indices[np.sort(np.unique(indices, return_index=True)[1])]


def format_slices(picks: Indices) -> str:
    """Write slices as text that `pick_slices` reads back in the same order."""
    parts, rest, first = [], picks.tolist(), 0
    while first < len(rest):
        step, last = (rest[first + 1] - rest[first] if first + 1 < len(rest) else 0), first
        while step > 0 and last + 1 < len(rest) and rest[last + 1] - rest[last] == step:
            last += 1
        if last - first < 2:
            part, last = str(rest[first]), first
        else:
            part = f"{rest[first]}:{rest[last] + 1}" + (f":{step}" if step > 1 else "")
        parts.append(part)
        first = last + 1
    return ", ".join(parts)


def typed_numbers(text: str, name: str) -> Indices:
    """Read whole numbers with commas, semicolons or spaces between. `3.0` is one too."""
    if re.search(r"(^|[,;])[ \t]*[,;][ \t,;]*[0-9]", text, re.MULTILINE):
        raise BrickpoolError(f"A number is missing in {name}. Give one between all separators.")
    words = _words(text)
    for word in words:
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?([eE]\+?0?[0-8])?", word):
            raise BrickpoolError(f"Cannot read {word!r:.40} in {name}. Give whole numbers from 0.")
    return whole_numbers(np.array(words, float), name)


def whole_numbers(values: Any, name: str) -> Indices:
    try:
        array = np.atleast_1d(values.cpu() if hasattr(values, "cpu") else values)
    except ValueError:  # ragged
        array = np.array([None])
    is_whole = array.dtype.kind in "iu" or (
        array.dtype.kind == "f" and bool((np.abs(array) < 2**31).all() and (array % 1 == 0).all())
    )
    if array.ndim != 1 or not is_whole:
        raise BrickpoolError(
            f"Cannot use {array.dtype} values of the shape {array.shape} as {name}. Give a list "
            "of whole numbers."
        )
    return array.astype(np.intp)


def flags_in(picks: Indices | None, region: Region, axis: int) -> NDArray[np.bool_] | None:
    """Say for each slice of `region` whether it is picked, or give None if all are."""
    if picks is None:
        return None
    flags = np.isin(np.arange(*region.ends[axis]), picks)
    return None if flags.all() else flags


def within(picks: Indices | None, region: Region, axis: int) -> Indices | None:
    low, high = region.ends[axis]
    return None if picks is None else picks[(picks >= low) & (picks < high)]


def around(picks: Indices | None, region: Region, axis: int) -> Region | None:
    """Give the part of `region` from its first picked slice to its last."""
    if (own := within(picks, region, axis)) is None:
        return region
    return region.along(axis, int(own.min()), int(own.max()) + 1) if len(own) else None


def _words(text: str) -> list[str]:
    tidy = re.sub(r"[\u2010-\u2015\u2212]", "-", text).strip("\ufeff\x1a \t\r\n[]()\"'")
    if thousands := re.search(r"(?<![0-9])[0-9]{1,3},0[0-9]{2}(?![0-9])", tidy):
        raise BrickpoolError(
            f"{thousands[0]!r} could be one number or two. Leave out separators of thousands."
        )
    words = re.findall(r"[^\s,;]+", re.sub(" ?([-:]) ?", r"\1", " ".join(tidy.split())))
    if len(words) > _MOST_PARTS:
        raise BrickpoolError(f"That list has {len(words):,} parts. The limit is {_MOST_PARTS:,}.")
    return words


def _typed_parts(text: str) -> Sequence[slice | range]:
    return [_typed_part(word, text) for word in _words(text)]


def _typed_part(word: str, text: str) -> slice:
    if match := _SPAN.fullmatch(word):
        if (first := int(match[1])) > (last := int(match[2] or first)):
            raise BrickpoolError(f"The slices {word} are reversed. Put the lower end first.")
        return slice(first, last + 1)
    if match := _STEPPED.fullmatch(word):
        return slice(*(number and int(number) for number in match.groups()))
    raise BrickpoolError(
        f"Cannot read {word!r:.40} in the slices {text!r:.80}. Write START:END:STEP with the end "
        "excluded, or indices and inclusive spans, as in 3, 7, 20-40."
    )


def _as_range(part: slice | range, low: int, high: int) -> range:
    if isinstance(part, slice):
        ends = zip((part.start, part.stop, part.step), (low, high, 1), strict=True)
        start, stop, step = whole_numbers(
            [d if n is None else n for n, d in ends], "slices"
        ).tolist()
        if step < 1:
            raise BrickpoolError(f"The step of the slices is {step}. Use 1 or more.")
        part = range(start, stop, step)
    if not part:
        raise BrickpoolError(
            f"No slice lies from {part.start} to before {part.stop}. Put the lower end first."
        )
    return part
