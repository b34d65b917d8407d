"""Work out which chunks of a Zarr array exist, from its folder's listing."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.paths import Place, has_entry, reading

_NUMBER = "(?:0|[1-9][0-9]{0,17})"
_FOLDER = re.compile(f"c|{_NUMBER}")


@dataclass(frozen=True)
class Keys:
    """How the files of an array are named."""

    prefix: tuple[str, ...]
    separator: str

    def name(self, cell: tuple[int, ...]) -> str:
        return self.separator.join([*self.prefix, *map(str, cell)])

    @property
    def other(self) -> "Keys":
        return Keys(self.prefix, "." if self.separator == "/" else "/")

    def pattern(self, axes: int) -> str:
        return re.escape(self.separator).join([*self.prefix, *[_NUMBER] * axes])


def list_files(folder: Path, keys: Keys, grid: tuple[int, ...]) -> tuple[Keys, NDArray[np.int64]]:
    """Give the naming scheme in use, and the `(n, axes)` cells of `grid` that have a file.

    A dead link counts as a file, so that reading it fails instead of giving the fill value.
    """
    names = "\n".join(_names_under(folder, len(keys.prefix) + len(grid) - 1))
    return cells_named(names, folder, keys, grid)


def cells_named(
    names: str, folder: Place, keys: Keys, grid: tuple[int, ...]
) -> tuple[Keys, NDArray[np.int64]]:
    """Do as `list_files`, for a text with one name on each line, which is quick to search."""
    other = keys.other
    own, foreign = (re.findall(f"(?m)^{each.pattern(len(grid))}$", names) for each in (keys, other))
    if own and foreign:
        raise BrickpoolError(
            f"{folder} holds chunks named in two ways, such as {own[0]} and {foreign[0]}. "
            "Remove the stale ones."
        )
    keys = other if foreign else keys  # old nested stores do not state their separator
    numbers = " ".join(own or foreign).replace(keys.separator, " ").replace("c", "")
    cells = np.array(numbers.split(), np.int64).reshape(-1, len(grid))
    for key, trace in _traces(names, keys.pattern(len(grid))):
        if not has_entry(folder / key):
            raise BrickpoolError(
                f"{folder} lacks the chunk {key}, but holds {trace}: a download or copy looks "
                "unfinished. Finish it, or remove that file."
            )
    return keys, cells[(cells < grid).all(axis=1)]  # others are left from a larger shape


def _traces(names: str, key: str) -> Iterator[tuple[str, str]]:
    """Yield (chunk, file) for each temporary file, named with a suffix or hidden as by rsync."""
    for match in re.finditer(f"(?m)^({key})[^0-9\n].*", names):
        yield match[1], match[0]
    for match in re.finditer(r"(?m)^(.*/)?\.([c0-9.]+)\.\w{6}$", names):
        if re.fullmatch(key, chunk := (match[1] or "") + match[2]):
            yield chunk, match[0]


def _names_under(folder: Path, depth: int, prefix: str = "") -> list[str]:
    with reading(folder):
        names = os.listdir(folder)  # noqa: PTH208 (a Path for each would take seconds)
    found = [prefix + name for name in names]
    for name in filter(_FOLDER.fullmatch, names if depth else ()):
        found += _names_under(folder / name, depth - 1, f"{prefix}{name}/")
    return found
