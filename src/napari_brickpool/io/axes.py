"""Work out from an array's declared axes which are space, time and channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, model_validator

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, CHANNEL_LABELS, MOVIE_AXES, TIME_LABELS

_TIME, _CHANNEL = "time", "channel"
_TYPE_OF_NAME = dict.fromkeys(TIME_LABELS, _TIME) | dict.fromkeys(
    (*CHANNEL_LABELS, "sample"), _CHANNEL
)


class Axis(BaseModel):
    """One axis, as OME-Zarr declares it. Other formats give only its name."""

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


@dataclass(frozen=True)
class Arrangement:
    """How an array's axes are turned, so that the three of a stack come last."""

    order: tuple[int, ...]
    """The transposition. The two places below count the axes after it."""
    time: int | None = None
    """The place of the axis of time points, if that is declared and is not the stack's."""
    channel: int | None = None
    names: str = AXES
    """The stack's axes: "zyx", or "tyx" for a movie."""


def arrange(axes: Sequence[Axis], shape: Sequence[int], subject: object) -> Arrangement:
    """Arrange an array by its axes. Those without a telling name keep their order."""
    if not axes or len(shape) < 3:
        return Arrangement(tuple(range(len(shape))))
    axes, stack, names = padded(axes, len(shape)), space_axes(axes, len(shape)), AXES
    times = [n for n, axis in enumerate(axes) if axis.kind == _TIME]
    if times and (stack is None or shape[stack[0]] == 1 < shape[times[0]]):
        spatial = [Axis(name="z") if n == times[0] else axis for n, axis in enumerate(axes)]
        stack = [times[0], *stack[1:]] if stack else space_axes(spatial, len(shape))
        names = MOVIE_AXES
    if stack is None:
        raise BrickpoolError(
            f"{subject} has the axes {', '.join(axis.name or '?' for axis in axes)}, which make "
            "no stack. Give a volume with z, y and x, or a movie with t, y and x."
        )
    leading = [place for place in range(len(shape)) if place not in stack]
    time, channel = (
        next((n for n, place in enumerate(leading) if axes[place].kind == kind), None)
        for kind in (_TIME, _CHANNEL)
    )
    return Arrangement((*leading, *stack), time, channel, names)


def space_axes(axes: Sequence[Axis], rank: int) -> list[int] | None:
    """Give the indices of z, y and x among `rank` axes, or None if fewer than three are spatial.

    Axes that are named otherwise, or not at all, keep their order.
    """
    axes = padded(axes, rank)
    space = [place for place, axis in enumerate(axes) if axis.kind not in (_TIME, _CHANNEL)]
    named = {axes[place].name.lower(): place for place in space}
    unnamed = [place for place in space if place not in map(named.get, AXES)]
    if len(space) < 3:
        return None
    return [named[name] if name in named else unnamed.pop() for name in AXES[::-1]][::-1]


def padded(axes: Sequence[Axis], rank: int) -> list[Axis]:
    """Pad or cut `axes` to `rank`, taking the declared axes to be the last ones."""
    return [*[Axis()] * rank, *axes][len(axes) :]
