"""Let what was read remember its file, so that a write can keep all that the reader left out."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.model.positions import Frame


@dataclass(frozen=True)
class Original:
    """A file as it was read. It may have changed or gone since."""

    path: Path
    text: str = field(repr=False)
    frame: Frame
    coordinate_scale: float = 1


@dataclass(frozen=True)
class Origin:
    """Which point of which file a row came from."""

    key: str
    original: Original = field(repr=False)


class Remembering(np.ndarray[Any, Any]):
    """An array that hands its `original` on to its slices, copies, sums and concatenations."""

    original: Original | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.original = getattr(source, "original", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return remembering(array, self.original) if array.ndim else array[()]

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(func, types, args, kwargs)
        has_rows = type(result) is np.ndarray and result.shape[1:] == self.shape[1:]
        return remembering(result, self.original) if has_rows else result

    def __reduce__(self) -> Any:
        return remembering, (self.view(np.ndarray), self.original)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def remembering(array: NDArray[Any], original: Original | None) -> NDArray[Any]:
    view = array.view(Remembering)
    view.original = original
    return view


def origins(original: Original, keys: Iterable[str]) -> NDArray[np.object_]:
    """Make the column `origin`. It remembers the file even when no row is left."""
    return remembering(np.array([Origin(key, original) for key in keys], object), original)


def traced(column: Any) -> tuple[Original | None, list[str]]:
    """Give the file of a column's first origin, and each row's key in it, or "" for no key."""
    known = (each.original for each in column if isinstance(each, Origin))
    first = next(known, getattr(column, "original", None))
    return first, [e.key if isinstance(e, Origin) and e.original == first else "" for e in column]
