"""Which chunks of a Zarr array exist, from its folder's listing."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.files import reading

_NUMBER = "(0|[1-9][0-9]{0,17})"
_FOLDER = re.compile(f"c|{_NUMBER}")


@dataclass(frozen=True)
class Keys:
    """How the files of an array are named."""

    prefix: tuple[str, ...]
    separator: str

    def name(self, cell: tuple[int, ...]) -> str:
        return self.separator.join([*self.prefix, *map(str, cell)])

    def pattern(self, axes: int) -> re.Pattern[str]:
        """Its last group is whatever follows the key."""
        return re.compile(
            re.escape(self.separator).join([*self.prefix, *[_NUMBER] * axes]) + "(.*)"
        )


def list_files(folder: Path, keys: Keys, grid: tuple[int, ...]) -> tuple[Keys, NDArray[np.bool_]]:
    """The keys that are really in use, and the cells of `grid` that have a file.

    A dead link counts as a file, so that reading it fails instead of giving the fill value.
    """
    names = list(_names_under(folder, len(keys.prefix) + len(grid) - 1))
    other = Keys(keys.prefix, "." if keys.separator == "/" else "/")
    own, foreign = (_matches(names, each, len(grid)) for each in (keys, other))
    own_key, foreign_key = (
        next((m[0] for m in ms if not m[m.re.groups]), "") for ms in (own, foreign)
    )
    if own_key and foreign_key:
        raise BrickpoolError(
            f"{folder} holds chunks named in two ways, such as {own_key} and {foreign_key}. "
            "Remove the stale ones."
        )
    if foreign_key:  # old nested stores do not state their separator
        keys, own = other, foreign
    present, drafts = np.zeros(grid, bool), []
    for match in own:
        *indices, rest = match.groups()
        cell = tuple(map(int, indices))
        if all(map(int.__lt__, cell, grid)):  # others are left over from a larger shape
            if rest:
                drafts.append((cell, match[0]))
            else:
                present[cell] = True
    for cell, name in drafts:
        if not present[cell]:
            raise BrickpoolError(
                f"{folder} lacks the chunk {keys.name(cell)}, but holds {name}: a download or "
                "copy looks unfinished. Finish it, or remove that file."
            )
    return keys, present


def _matches(names: list[str], keys: Keys, axes: int) -> list[re.Match[str]]:
    return list(filter(None, map(keys.pattern(axes).fullmatch, names)))


def _names_under(folder: Path, depth: int, prefix: str = "") -> Iterator[str]:
    with reading(folder):
        names = os.listdir(folder)  # noqa: PTH208 (there can be millions)
    for name in names:
        if depth and _FOLDER.fullmatch(name):
            yield from _names_under(folder / name, depth - 1, f"{prefix}{name}/")
        else:
            yield prefix + name
