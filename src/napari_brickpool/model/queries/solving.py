"""Estimate normals, find the umbilicus, trace a sheet, and spread labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region
from napari_brickpool.model.patch_report import Traced
from napari_brickpool.model.queries import FieldId, FieldRef, Message, Query
from napari_brickpool.model.queries.loading import Loaded
from napari_brickpool.model.results import Colouring, Record
from napari_brickpool.model.sections import Points
from napari_brickpool.model.solving import Scales


class Room(Message):
    """The memory for some work: what the loaded fields leave of a cap.

    If that is little and the field that is worked on is paged, its pool gives up half of its size.
    """

    beside: tuple[FieldId, ...]
    memory: str | None = None


class EstimateNormals(Query[tuple[Loaded, Loaded]]):
    """Make the normals of a scan, and their coherence. Close them before the scan.

    Their bricks come with `FillEstimate`, or as work needs them.
    """

    scan: FieldRef
    scales: Scales
    room: Room
    region: Region | None = None
    """In the frame. None is all that is loaded."""


class FillEstimate(Query[str]):
    """Compute all bricks of an estimate, if they fit, and describe it in a sentence."""

    normals: FieldId
    coherence: FieldId


class ColourNormals(Query[NDArray[np.uint8]]):
    """Estimate the normals of a thin region, and give them as `(dz, dy, dx, 4)` colours."""

    scan: FieldRef
    scales: Scales
    room: Room
    region: Region
    """In the scan's own voxels."""
    colouring: Colouring = Colouring.DIRECTION


class FindUmbilicus(Query[tuple[Points, NDArray[np.float64]]]):
    """Give its points, and the confidence in each. Points and region are in the frame."""

    normals: FieldRef
    region: Region


class TraceSheet(Query[Traced]):
    """Grow a patch as `bp.trace_sheet` does, in the voxels of the frame."""

    normals: FieldRef
    scan: FieldRef | None
    clicks: Points
    """The first is its middle, and the others are corrections."""
    size: float
    step: float


class Walked(Message):
    labels: NDArray[Any]
    probabilities: NDArray[np.float32]
    """One volume for each label, in ascending order."""
    record: Record


class Walk(Query[Walked]):
    """Spread labels as `bp.random_walker` does."""

    field: FieldRef
    region: Region
    """In the field's own voxels."""
    seeds: NDArray[Any]
    beta: float
    room: Room
    normals: FieldRef | None = None
