"""The names of the statistics, and a preview's options. `pool/statistics.py` computes them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.index_lists import Picked

STATISTICS = ("max", "min", "mean", "sum", "stdev", "count", "brightest", "radiograph")
OF_SCALARS = ("brightest", "radiograph")
OF_AXES = ("mean", "stdev")
"""Normals have these as axes. Their other statistics are those of the stored bytes."""
PLANES, TABLES = ("slice", "spacing"), ("histogram", "summary", "rose", "profile")
"""An export may ask for one of these in place of statistics."""


def check_statistics(names: Iterable[str]) -> tuple[str, ...]:
    """Refuse unknown statistics, and list the others once each."""
    chosen = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    for name in chosen or [""]:
        if not isinstance(name, str) or name not in STATISTICS:
            raise BrickpoolError(
                f"There is no statistic {name!r}. Use one of: {', '.join(STATISTICS)}."
            )
    return tuple(dict.fromkeys(chosen))


@dataclass(frozen=True, eq=False)
class Options:
    """The arguments of a preview, other than its region and its mask."""

    statistics: tuple[str, ...]
    axis: int
    skip_no_data: bool = True
    slices: Picked | None = None
    offset: Any = None
    cells: Any = None
    mu: float | None = None

    def __post_init__(self) -> None:
        if self.axis not in range(3):
            raise BrickpoolError(f"There is no axis {self.axis!r}. Use 0, 1 or 2.")
        if self.mu is not None and not (isinstance(self.mu, Real) and 0 <= self.mu < math.inf):
            raise BrickpoolError(f"mu is {self.mu!r}. Give a finite number, 0 or more.")
        if self.offset is None and self.cells is not None:
            raise BrickpoolError("Cells choose among the maps of an offset. Give one too.")
        if self.offset is not None and not self.skip_no_data:
            raise BrickpoolError("An offset applies to valid voxels. Leave skip_no_data out.")


def check_suits_normals(options: Options) -> None:
    for name in options.statistics:
        if name in OF_SCALARS or options.offset is not None:
            subject = f'"{name}"' if name in OF_SCALARS else "An offset"
            raise BrickpoolError(
                f"{subject} is for scalar fields, and these are normals. Choose another field."
            )
        if name in OF_AXES and not options.skip_no_data:
            raise BrickpoolError(
                f"No data has no direction, so the {name} of normals always skips it. "
                "Leave skip_no_data out, or preview the pool's bytes."
            )
