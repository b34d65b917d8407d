"""The numbers that turn voxels and bytes into real units, each with where it came from."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from numbers import Real
from typing import Self

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind

Triple = tuple[float, float, float]

MICROMETRES_IN = {
    **{"angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3},
    **{"centimeter": 1e4, "meter": 1e6, "nm": 1e-3, "um": 1.0, "µm": 1.0, "μm": 1.0, "mm": 1e3},
    "micron": 1.0,
}
"""The length of each unit, by the names that OME, ImageJ and napari give it."""

TYPED = "typed in"
DENSITY_UNIT = "windings per base voxel"
_RANGE = (1e-9, 1e9)
_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """One step of a scalar field's byte is worth `scale` of `unit`."""

    scale: float
    unit: str

    def __post_init__(self) -> None:
        if not (isinstance(self.scale, Real) and 0 < self.scale < math.inf):
            raise BrickpoolError(
                f"A calibration's scale is {self.scale!r}. Give a positive, finite number."
            )


AS_STORED = Calibration(scale=1, unit="stored values")


class Name(StrEnum):
    """The constants. Their values here are the keys in sidecars and workspaces."""

    FIT_VOXEL = "voxel_size_um"
    FIT_SCALE = "lasagna_scale"
    VOXEL = "pool_voxel_um"
    BASE_SCALE = "base_voxels"
    OFFSET = "offset_voxels"
    FACTOR = "grad_mag_factor"
    ENCODE_SCALE = "grad_mag_encode_scale"
    DISTANCE_UNIT = "unit_working_voxels"

    @property
    def label(self) -> str:
        return {
            Name.FIT_VOXEL: "Fit voxel in µm",
            Name.FIT_SCALE: "Fit voxels per voxel",
            Name.VOXEL: "Voxel in µm",
            Name.BASE_SCALE: "Base voxels per voxel",
            Name.OFFSET: "Offset in voxels",
        }.get(self, self.value)

    @property
    def has_axes(self) -> bool:
        return self in (Name.VOXEL, Name.BASE_SCALE, Name.OFFSET)

    def admits(self, values: tuple[float, ...]) -> bool:
        least = -_RANGE[1] if self is Name.OFFSET else _RANGE[0]
        is_counted = len(values) == 1 or (len(values) == 3 and self.has_axes)
        return is_counted and all(least <= value <= _RANGE[1] for value in values)


OF_VALUES = {
    Kind.GRADIENT_MAGNITUDE: (Name.FACTOR, Name.ENCODE_SCALE),
    Kind.SIGNED_DISTANCE: (Name.DISTANCE_UNIT,),
}
OF_POSITIONS = (Name.VOXEL, Name.FIT_VOXEL, Name.FIT_SCALE, Name.BASE_SCALE, Name.OFFSET)


@dataclass(frozen=True)
class Constant:
    values: tuple[float, ...]
    """One number, or z, y and x."""
    origin: str
    is_guess: bool = False
    """A usual value that nothing confirms. It is shown as a hint, and never used."""

    @classmethod
    def of(cls, values: Iterable[float], origin: str) -> Self:
        numbers = tuple(map(float, values))
        return cls(numbers[:1] if len(set(numbers)) == 1 else numbers, origin)

    @classmethod
    def typed(cls, name: Name, text: str) -> Self:
        bare = text.strip().lower()
        if name in (Name.VOXEL, Name.FIT_VOXEL):
            bare = re.sub(r"\s*[µμu]m$", "", bare)
        words = re.split(r"\s*[x\u00d7]\s*|,?\s+", bare)
        try:
            numbers = tuple(map(float, words))
        except ValueError:
            numbers = ()
        if not name.admits(numbers):
            wanted = "a number" if name is Name.OFFSET else "a positive number"
            raise BrickpoolError(
                f"{name.label}: cannot use {text!r:.80}. Give {wanted} with a decimal point, as "
                f"in 9.6{', or three for z, y and x with spaces between' if name.has_axes else ''}."
            )
        return cls.of(numbers, TYPED)

    @property
    def value(self) -> float:
        return self.values[0]

    @property
    def zyx(self) -> Triple:
        z, y, x = self.values * (3 // len(self.values))
        return z, y, x

    def agrees_with(self, other: "Constant") -> bool:
        pairs = zip(self.zyx, other.zyx, strict=True)
        return all(math.isclose(a, b, rel_tol=_TOLERANCE) for a, b in pairs)

    def __str__(self) -> str:
        return " x ".join(f"{value:.7g}" for value in self.values)


@dataclass(frozen=True)
class Constants:
    """What is known about the voxels of one field, or of a frame."""

    found: Mapping[Name, Constant] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    """Files that could not be used, and files that disagree."""

    def get(self, name: Name) -> Constant | None:
        own = self.found.get(name)
        if name is Name.VOXEL and not (own and own.origin.startswith(TYPED)):
            return self._voxel_from_fit_frame() or own
        return own

    def known(self, name: Name) -> Constant | None:
        constant = self.get(name)
        return None if constant is None or constant.is_guess else constant

    def edited(self, typed: Mapping[Name, Constant]) -> "Constants":
        return replace(self, found={**self.found, **typed})

    def backed_by(self, other: "Constants") -> "Constants":
        """Fill gaps and guesses from `other`. Disagreements become problems."""
        found, problems = dict(self.found), [*self.problems, *other.problems]
        for name, theirs in other.found.items():
            if name not in found or (found[name].is_guess and not theirs.is_guess):
                found[name] = theirs
        merged = Constants(found)
        for name in Name:
            ours = merged.known(name)
            for theirs in filter(None, (self.known(name), other.known(name))):
                if ours and not ours.agrees_with(theirs):
                    problems.append(
                        f"{name.label} is taken as {ours} ({ours.origin}), but is also given as "
                        f"{theirs} ({theirs.origin}). Correct the wrong one, or pack again."
                    )
        return Constants(found, tuple(dict.fromkeys(problems)))

    def of_frame(self, ratio: Sequence[float]) -> "Constants":
        """Give the constants of positions for voxels that are `ratio` times as large."""
        found = {name: self.found[name] for name in OF_POSITIONS if name in self.found}
        for name in found.keys() - {Name.FIT_VOXEL}:
            power = -1 if name is Name.OFFSET else 1
            values = [value * n**power for value, n in zip(found[name].zyx, ratio, strict=True)]
            scaled = Constant.of(values if name.has_axes else values[:1], found[name].origin)
            found[name] = replace(scaled, is_guess=found[name].is_guess)
        return Constants(found, self.problems)

    def calibration(self, kind: Kind) -> Calibration | None:
        """Give the calibration of a field's values, unless it would rest on a guess."""
        parts = [self.found[name] for name in OF_VALUES.get(kind, ()) if name in self.found]
        if not parts or any(part.is_guess for part in parts):
            return None
        if kind is Kind.SIGNED_DISTANCE:
            return Calibration(scale=parts[0].value, unit="working voxels")
        return Calibration(scale=parts[0].value / parts[1].value, unit=DENSITY_UNIT)

    def _voxel_from_fit_frame(self) -> Constant | None:
        size, scale = self.found.get(Name.FIT_VOXEL), self.found.get(Name.FIT_SCALE)
        if size is None or scale is None or scale.is_guess:
            return None
        origins = " and ".join(dict.fromkeys((size.origin, scale.origin)))
        return Constant((size.value * scale.value,), f"{size} µm x {scale}, from {origins}")


def from_fit_z(low: int, high: int, scale: float) -> tuple[int, int]:
    """Give the voxels that hold a half-open range of fit voxels, rounded as the fitter does."""
    return math.floor(low / scale), math.ceil(high / scale)
