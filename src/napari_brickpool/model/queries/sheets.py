"""Sections, lines, surfaces and points. Positions are z, y, x in the voxels of the frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.model.positions import Frame
from napari_brickpool.model.queries import FieldId, FieldRef, Message, Query
from napari_brickpool.model.results import Colouring, Picture, Record, Table
from napari_brickpool.model.sections import Axis, Grid, Points
from napari_brickpool.model.units import Triple


class Oblique(Message):
    point: Triple
    tilt: float
    turn: float
    size: float


class Unrolled(Message):
    umbilicus: Points
    z: int | None
    """With it the rows are radii. Without it they are z, at `radius`."""
    radius: float = 0
    is_rounded: bool = False


class Flat(Message):
    name: str
    grid: Grid
    offset: float = 0


class Sampled(Message):
    values: NDArray[np.float32]
    pictures: list[Picture]
    record: Record
    rows: Axis
    columns: Axis
    is_to_scale: bool
    guides: list[Grid]
    """Surfaces that show in the viewer where the section lies."""


class Sample(Query[Sampled]):
    """Sample a field on a section. The statistic "angle" compares it with the stored normals."""

    field: FieldRef
    section: Oblique | Unrolled | Flat
    step: float = 0
    """Voxels from one pixel to the next. 0 takes a step that suits the size."""
    thickness: int = 1
    statistic: str = "mean"
    colouring: Colouring = Colouring.DIRECTION


class Locate(Query[Triple]):
    """Give the point at which a pixel of a section lies, or NaN outside a surface."""

    sample: Sample
    pixel: tuple[int, int]


class AlignPlane(Query[tuple[float, float]]):
    """Give the tilt and turn of the sheet at a point."""

    normals: FieldRef
    point: Triple


class LineProfile(Message):
    table: Table
    record: Record
    windings: dict[str, float] | None
    summary: str


class MeasureLine(Query[LineProfile]):
    """Sample a field along a line. With a density and normals, count the windings too."""

    field: FieldRef
    points: Points
    density: FieldRef | None = None
    normals: FieldRef | None = None


class ValuesAt(Query[Table]):
    field: FieldRef
    points: Points


class Rank(Query[tuple[Table, Record]]):
    """Rank surfaces by their angle to the stored normals."""

    normals: FieldRef
    grids: dict[str, Grid]
    unreadable: dict[str, str]
    frame: Frame


class Density(Query[NDArray[np.float32]]):
    """Count points in the cubes of `cell` voxels that meet a field's loaded region."""

    field: FieldId
    points: list[NDArray[Any]]
    cell: int
