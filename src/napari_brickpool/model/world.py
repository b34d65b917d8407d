"""Where a frame's voxels lie in the viewer."""

from dataclasses import dataclass

import numpy as np

from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.model.units import Constants, Name, Triple

MICROMETRES = "µm"

UNITS = {MICROMETRES: Name.VOXEL, "base voxels": Name.BASE_SCALE, "fit voxels": Name.FIT_SCALE}


@dataclass(frozen=True)
class World:
    """The viewer's coordinates, in which a voxel lies at (index + offset) x size."""

    unit: str = "voxels"
    size: Triple = (1, 1, 1)
    offset: Triple = (0, 0, 0)

    @property
    def layer_units(self) -> tuple[str, str, str]:
        return ("micrometer" if self.unit == MICROMETRES else "pixel",) * 3

    def scale(self, ratio: Shape = (1, 1, 1)) -> list[float]:
        """Give a layer's scale, for voxels that are `ratio` times as fine.

        Rounded to float32, so that its multiples are exact: napari divides a slider's length by
        it and rounds down, which would lose the last plane.
        """
        return [float(np.float32(size / n)) for size, n in zip(self.size, ratio, strict=True)]

    def position(self, index: Shape = (0, 0, 0), ratio: Shape = (1, 1, 1)) -> list[float]:
        offset = np.round(np.multiply(self.offset, ratio) * 256) / 256
        return list(map(float, (offset + index) * self.scale(ratio)))

    def moved(self, position: float, axis: int, old: "World") -> float:
        """Say where a position of the `old` world lies in this one."""
        index = (position - old.position()[axis]) / old.scale()[axis]
        return self.position()[axis] + index * self.scale()[axis]


@dataclass(frozen=True, kw_only=True)
class LayerWorld(World):
    """The coordinates of a user's layer, exactly as that has them."""

    origin: Triple
    own_units: tuple[str, str, str]

    @property
    def layer_units(self) -> tuple[str, str, str]:
        return self.own_units

    def scale(self, ratio: Shape = (1, 1, 1)) -> list[float]:
        return list(map(float, np.divide(self.size, ratio)))

    def position(self, index: Shape = (0, 0, 0), ratio: Shape = (1, 1, 1)) -> list[float]:
        return list(map(float, np.multiply(index, self.scale(ratio)) + self.origin))


def worlds(constants: Constants) -> list[World]:
    """List the worlds that the constants allow, the most physical first."""
    offset = shift.zyx if (shift := constants.known(Name.OFFSET)) else (0, 0, 0)
    sizes = {unit: constants.known(name) for unit, name in UNITS.items()}
    return [
        *(World(unit, size.zyx, offset) for unit, size in sizes.items() if size),
        World(offset=offset),
    ]


def own_region(region: Region, frame: Shape, ratios: Shape, shape: Shape) -> Region:
    """Turn a frame's region into the voxels of a finer `shape`. Its far edge takes the rest."""
    start, stop = [], []
    for axis, (ratio, size) in enumerate(zip(ratios, shape, strict=True)):
        reaches_edge = region.stop[axis] == frame[axis]
        start.append(min(region.start[axis] * ratio, size - 1))
        stop.append(size if reaches_edge else min(region.stop[axis] * ratio, size))
    return Region(triple(start), triple(stop))


def chosen_world(constants: Constants, unit: str | None) -> World:
    """Give the world in that unit, or the most physical one if the constants do not allow it."""
    possible = worlds(constants)
    return next((each for each in possible if each.unit == unit), possible[0])
