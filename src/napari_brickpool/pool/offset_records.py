"""Refuse an offset whose own record says that it shows another place or another unit."""

import re

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Region, other_axes
from napari_brickpool.io.maps import Record
from napari_brickpool.model.kinds import Kind

STORED_BYTES = "stored bytes"

_UNCALIBRATED = re.compile(r"stored values?( - 128)?")


def check_place(name: str, record: Record, region: Region, axis: int) -> None:
    """Only the picture's rows and columns count. Its slices and its dataset may be any."""
    if record.get("axis") != AXES[axis]:
        own = "a section" if "section" in record else f"along {record.get('axis')}"
        raise BrickpoolError(
            f"The offset {name} is {own}, and this preview is along {AXES[axis]}. Give a map "
            f"along {AXES[axis]}."
        )
    recorded = dict(zip(AXES, str(record.get("region")).split(","), strict=False))
    wanted = {AXES[each]: "{}:{}".format(*region.ends[each]) for each in other_axes(axis)}
    if not wanted.items() <= recorded.items():
        own, ours = (", ".join(f"{a} {ends.get(a)}" for a in wanted) for ends in (recorded, wanted))
        raise BrickpoolError(
            f"The offset {name} shows {own}, and this preview shows {ours}. Give a map of the "
            "preview's region, or preview the map's region."
        )


def check_unit(name: str, record: Record, unit: str) -> None:
    """`unit` is as `plain_unit` gives it."""
    if record.get("statistic") == "sum":
        raise BrickpoolError(
            f"The offset {name} is a sum over slices, and an offset is taken from each single "
            "slice. Give their mean."
        )
    if (own := plain_unit(str(record.get("unit")), str(record.get("kind")))) != unit:
        raise BrickpoolError(
            f'The offset {name} is in "{own}", and the values that it is taken from are in '
            f'"{unit}". Give a map in that unit, such as a mean with the same calibration.'
        )


def plain_unit(unit: str, kind: str) -> str:
    """Give uncalibrated values one name. They equal the bytes, unless they are signed."""
    if not _UNCALIBRATED.fullmatch(unit):
        return unit
    return "stored value - 128" if kind == Kind.SIGNED_DISTANCE else STORED_BYTES
