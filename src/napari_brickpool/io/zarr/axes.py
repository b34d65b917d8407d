"""Which of an array's declared axes are z, y and x."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, model_validator

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES

_TIME, _CHANNEL = "time", "channel"
_TYPE_OF_NAME = {"t": _TIME, "time": _TIME} | dict.fromkeys(
    ("c", "ch", "channel", "channels"), _CHANNEL
)


class Axis(BaseModel):
    """As OME-Zarr declares it. Other formats give only the name."""

    name: str = ""
    type: str | None = None
    unit: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given or ""} if isinstance(given, str | None) else given

    @property
    def kind(self) -> str:
        """Its declared type, or else the type that its name stands for."""
        return (self.type or _TYPE_OF_NAME.get(self.name.lower(), "space")).lower()


def space_axes(axes: Sequence[Axis], rank: int) -> list[int] | None:
    """The places of z, y and x among `rank` axes, or None if fewer than three are in space.

    Axes that are named otherwise, or not at all, keep their order.
    """
    axes = _padded(axes, rank)
    space = [place for place, axis in enumerate(axes) if axis.kind not in (_TIME, _CHANNEL)]
    named = {axes[place].name.lower(): place for place in space}
    unnamed = [place for place in space if place not in map(named.get, AXES)]
    if len(space) < 3:
        return None
    return [named[name] if name in named else unnamed.pop() for name in AXES[::-1]][::-1]


def axis_order(axes: Sequence[Axis], shape: Sequence[int], subject: object) -> tuple[int, ...]:
    """The transposition that puts z, y and x last. A time series or a single plane is refused."""
    if not axes:
        return tuple(range(len(shape)))
    axes, space = _padded(axes, len(shape)), space_axes(axes, len(shape))
    is_series = any(a.kind == _TIME and side > 1 for a, side in zip(axes, shape, strict=True))
    if space is None or is_series:
        raise BrickpoolError(
            f"{subject} has the axes {', '.join(axis.name or '?' for axis in axes)}. Give one time "
            "point of a volume with three axes in space."
        )
    return *(place for place in range(len(shape)) if place not in space), *space


def _padded(axes: Sequence[Axis], rank: int) -> list[Axis]:
    """Where their number is wrong, the declared axes are taken to be the last."""
    return [*[Axis()] * rank, *axes][len(axes) :]
