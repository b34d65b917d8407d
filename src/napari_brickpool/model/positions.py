"""Positions as x, y, z text in a named frame, the way VC3D shows and takes them."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Span
from napari_brickpool.model.units import Constant, Constants, Triple
from napari_brickpool.model.world import MICROMETRES, World, worlds

POOL_VOXELS, FIT_VOXELS = "pool voxels", "fit voxels"
FRAME_NAMES = {"fit": FIT_VOXELS, "base": "base voxels", "pool": POOL_VOXELS, "um": MICROMETRES}

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?"
_LABELLED = re.compile(rf"\b([xyz])\W*?({_NUMBER})")
_LONGEST = 200


def frames(constants: Constants) -> dict[str, World]:
    """List the frames that the constants allow. Pool voxels are the array's own indices."""
    return {POOL_VOXELS: World(POOL_VOXELS), **{each.unit: each for each in worlds(constants)[:-1]}}


def in_frame(index: Any, frame: World) -> Triple:
    z, y, x = (np.add(index, frame.offset) * frame.size).tolist()
    return z, y, x


def as_index(position: Any, frame: World) -> Triple:
    """Turn a position in `frame` into an index, which is not rounded."""
    z, y, x = (np.divide(position, frame.size) - frame.offset).tolist()
    return z, y, x


def format_xyz(zyx: Any, decimals: int = 4) -> str:
    return ", ".join(f"{round(value, decimals) + 0.0:.12g}" for value in zyx[::-1])


def parse_xyz(text: str) -> Triple:
    """Read a position, and give z, y, x. The text is x, y, z, unless each has its letter."""
    tidy = re.sub("[\u2010-\u2015\u2212]", "-", text[: _LONGEST + 1].lower())
    tidy = re.sub(r"[\[\](){}\"'\ufeff\x1a]", " ", tidy).strip().strip(",;").strip()
    pairs = _LABELLED.findall(tidy)
    if sorted(letter for letter, _ in pairs) == list("xyz"):
        is_clear = not re.search(r"[0-9]", _LABELLED.sub("", tidy))
        words = [dict(pairs)[letter] for letter in "xyz"]
    else:  # one kind of separator, or "1,200 300" would pass for three numbers
        separator = next((each for each in ";," if each in tidy), None)
        words = [word.strip() for word in tidy.split(separator)]
        is_clear = len(words) == 3 and all(re.fullmatch(_NUMBER, word) for word in words)
    if not is_clear or len(text) > _LONGEST:
        raise BrickpoolError(
            f"Cannot read the position {text!r:.80}. Give x, y and z, as in 4012, 3550.5, 9000, "
            "with a point for decimals and nothing between thousands."
        )
    x, y, z = map(float, words)
    return z, y, x


@dataclass(frozen=True)
class Fit:
    text: str = ""
    """What is wrong. It is empty if most points lie on loaded data."""
    better: str | None = None
    """The name of a frame in which they would."""


@dataclass(frozen=True)
class Frame:
    name: str
    world: World

    def to_voxels(self, zyx: NDArray[Any]) -> NDArray[Any]:
        size, offset = (np.array(each, zyx.dtype) for each in (self.world.size, self.world.offset))
        return np.asarray(zyx / size - offset)

    def from_voxels(self, zyx: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((zyx + np.array(self.world.offset)) * self.world.size)

    def xyz(self, voxel: Any, decimals: int = 2) -> str:
        """Write a voxel's position as x, y, z in this frame."""
        return format_xyz(in_frame(voxel, self.world), decimals)

    def from_span(self, axis: int, span: Span) -> Span:
        """Give a range of voxels in whole units of this frame, such that `to_span` undoes it."""
        low, high = (np.add(span, self.world.offset[axis]) * self.world.size[axis]).round(6)
        return math.ceil(low), math.floor(high)

    def to_span(self, axis: int, span: Span) -> Span:
        """Give the voxels that a range in this frame touches."""
        low, high = (np.divide(span, self.world.size[axis]) - self.world.offset[axis]).round(6)
        return math.floor(low), math.ceil(high)

    def ranges(self, region: Region, axes: str) -> str:
        """Describe a region as "z 0:64, y 0:48, x 0:56", with the frame's name if it is another."""
        spans = (self.from_span(*each) for each in enumerate(region.ends))
        text = ", ".join(f"{a} {low}:{high}" for a, (low, high) in zip(axes, spans, strict=True))
        return text + f" {self.name}" * (self.name != POOL_VOXELS)

    def __str__(self) -> str:
        if self.name == POOL_VOXELS:
            return POOL_VOXELS
        unit = self.name if self.name in FRAME_NAMES.values() else "units"
        return f"{unit}, {Constant.of(self.world.size, '')} to a pool voxel"


def chosen_frame(constants: Constants, name: str) -> Frame:
    """Give the frame of that name, or pool voxels if the constants do not allow it."""
    name = name if name in (known := frames(constants)) else POOL_VOXELS
    return Frame(name, known[name])
