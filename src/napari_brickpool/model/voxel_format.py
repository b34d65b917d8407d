"""`VoxelFormat`: the data type of a volume's voxels, and which value means no data."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError, option

NoData = float | Literal["auto"] | None
"""A user's choice: the number that means no data, None for no number, or the source's own rule."""

DTYPES = ("uint8", "uint16", "int16", "float32")
"""The types that a pool can hold. float32 holds every value of the other three exactly."""


@dataclass(frozen=True)
class VoxelFormat:
    dtype: str = "uint8"
    no_data: float | None = 0
    """A voxel has no data where all its channels hold this number. NaN is always no data."""
    fill: float = 0
    """The value of the voxels in absent bricks. It counts like a stored value."""

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def is_wide(self) -> bool:
        """Whether it needs the general kernels, and not the faster ones for bytes."""
        return self.dtype != "uint8" or self.fill != 0 or self.no_data not in (0, None)

    @property
    def fill_is_data(self) -> bool:
        return not math.isnan(self.fill) and self.fill != self.no_data

    @property
    def fill_bits(self) -> np.generic:
        """The fill value's bits as an unsigned integer, which equals itself even for NaN."""
        bits: np.generic = np.array([self.fill], self.dtype).view(f"u{self.itemsize}")[0]
        return bits

    @property
    def sentinel(self) -> float:
        """`no_data` for a kernel to compare with. It is NaN, which equals nothing, for None."""
        return math.nan if self.no_data is None else float(self.no_data)

    @property
    def as_mask(self) -> Self:
        """The format of a mask. One that has no number for no data hides what lies under zeros."""
        return replace(self, no_data=0) if self.no_data is None else self

    def with_no_data(self, choice: NoData, subject: object) -> Self:
        """Apply a user's choice, and raise if the data type cannot hold that number."""
        if (choice := parse_no_data(choice)) == "auto":
            return self
        if choice is None:
            return replace(self, no_data=None)
        with np.errstate(all="ignore"):
            held = np.array(choice, np.float64).astype(self.dtype).item()
        if held != choice and not (self.is_float and math.isfinite(held)):
            raise BrickpoolError(
                f"{subject} is {self.dtype}, which cannot hold the no-data value {choice:g}. Give "
                f"a value that it can hold, or {option('no_data', 'auto')}."
            )
        return replace(self, no_data=held)

    def are_fill(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(values) if math.isnan(self.fill) else values == self.fill)

    def __str__(self) -> str:
        gaps = ["NaN"] * self.is_float + ([] if self.no_data is None else [f"{self.no_data:.9g}"])
        return f"{self.dtype}, " + (f"no data at {' and '.join(gaps)}" if gaps else "0 is a value")


BYTES = VoxelFormat()
"""The format of a byte sidecar and of the scroll kinds: uint8, in which 0 is no data."""


@dataclass(frozen=True)
class LoadOptions:
    """How a source is read. `bp.load` explains each option."""

    no_data: NoData = "auto"
    t: int | None = None
    rounds: bool = False
    """Whether values that no type of pool holds exactly may be rounded to float32."""

    @classmethod
    def checked(cls, no_data: object, t: object, dtype: Any) -> Self:
        if not (t is None or (isinstance(t, Integral) and not isinstance(t, bool))):
            raise BrickpoolError(f"{t!r:.80} is not a time point. Give a whole number, from 0.")
        name = getattr(dtype, "__name__", str(dtype)).strip().lower().removeprefix("torch.")
        if dtype is not None and name != "float32":
            raise BrickpoolError(
                f"Values cannot be converted to {name:.80}. Give {option('dtype', 'float32')}, or "
                "leave it out to keep them as they are."
            )
        return cls(parse_no_data(no_data), None if t is None else int(t), dtype is not None)


AS_IT_IS = LoadOptions()
"""The options that leave a source as it describes itself."""


def parse_no_data(given: object) -> NoData:
    """Read a no-data choice as it is typed or passed. NaN means the same as None."""
    if isinstance(given, str):
        if (word := given.strip().lower()) in ("auto", "none"):
            return "auto" if word == "auto" else None
        try:
            return parse_no_data(float(word))
        except ValueError:
            pass
    elif given is None:
        return None
    elif isinstance(given, Real) and not isinstance(given, bool):
        return None if math.isnan(given) else float(given)
    raise BrickpoolError(
        f"{given!r:.80} is not a no-data value. Give a number such as 0, none to count every "
        "number as a value, or auto."
    )


def held_as(dtype: np.dtype[Any]) -> str:
    """Choose the type in which a pool holds values of `dtype`."""
    return next((each for each in DTYPES if np.can_cast(dtype, each)), "float32")


def converted(values: NDArray[Any], dtype: str, subject: object, *, rounds: bool) -> NDArray[Any]:
    """Convert values to a pool's type. Raise if that changes one, unless it `rounds`."""
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        held = values.astype(dtype)
        # Integers are compared as integers, since large ones would be rounded on both sides.
        differs = np.isinf(held) if rounds else held.astype(values.dtype) != values
        if len(lost := values[differs & np.isfinite(values)]):
            remedy = (
                f"To round such values, give {option('dtype', 'float32')}, or tick Round to "
                "float32 in the dock."
            )
            raise BrickpoolError(
                f"{subject} is {values.dtype.name}, and holds {lost[0]}, which float32 cannot hold"
                + (". Scale its values down." if rounds else f" exactly. {remedy}")
            )
    return held


def may_round(dtype: np.dtype[Any]) -> bool:
    """Whether some values of `dtype`, such as float64, do not fit any type that a pool holds."""
    return not np.can_cast(dtype, held_as(dtype))
