"""Tables and maps, and the record that says how a result was made."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

RECORD = "brickpool"
"""The name under which an export says what it shows."""

Record = dict[str, Any]
"""Plain JSON. Exports store it, so its keys keep their meaning."""

Table = dict[str, NDArray[Any]]
"""Columns of one length, by their names."""
Summary = dict[str, Any]


@dataclass(frozen=True, eq=False)
class NamedMap:
    """An offset as it was when it was chosen, and where it came from."""

    values: NDArray[Any]
    origin: Record
    """Has "file", or "layer" and, if that was a preview, its record as "made_by"."""
    record: Record | None = None
    """What it shows, if it is an export or a preview."""

    @property
    def name(self) -> str:
        return str(self.origin.get("file") or self.origin["layer"])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.values, dtype)
