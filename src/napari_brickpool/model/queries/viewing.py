"""Slices, previews, measurements and exports of loaded fields."""

from dataclasses import field
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, Shape, Span
from napari_brickpool.model.queries import Destination, FieldRef, Message, Query, Request
from napari_brickpool.model.results import (
    Colouring,
    Contrast,
    NamedMap,
    Picture,
    Record,
    Summary,
    Table,
)


class Purpose(Enum):
    """What a tile does about bricks that are not loaded."""

    PLANE = auto()
    """They are hatched, and queued for loading."""
    OVERVIEW = auto()
    """They are marked but not queued, because a strided read touches every brick."""
    VALUES = auto()
    """They are an error, because the caller would compute with the marks."""
    COMPLETE = auto()
    """The tile waits for them. This is for a layer that nothing would draw again."""


class TileRequest(Message):
    field: FieldRef
    region: Region
    """In the field's own voxels."""
    steps: Shape
    purpose: Purpose
    channel: int = 0
    colouring: Colouring = Colouring.DIRECTION
    is_spacing: bool = False
    """Whether it shows the sheet spacing in µm, and not the field's values."""
    viewer: int | None = None
    """Names the layer that asks. Only the newest plane of each layer stays queued."""
    level: int = 0
    """How many levels finer than the field's own. The region then counts that level's voxels."""
    t: int | None = None
    """The time point that the layer shows. Any but the loaded one counts as not loaded."""
    screen_step: int = 0
    """For a tile that is only drawn, how many of its pixels make one on screen, at least 1.

    A remote engine then never waits, and may give a stand-in. With 0 each pixel is exact.
    """


class Tile(Message):
    pixels: NDArray[Any]
    """float32 `(dz, dy, dx)`, or uint8 `(dz, dy, dx, 4)`."""
    is_whole: bool
    """False if bricks are missing, or if it is a stand-in. Ask again once `arrivals` changes."""
    step: int = 1
    """Only every so many pixels are exact, and the others repeat them."""


class Status(Message):
    is_resident: bool
    is_prefetching: bool
    arrivals: int
    """It changes whenever bricks have been loaded, or pixels have come from a server."""
    failures: tuple[str, ...]
    caution: str


class FieldPreview(Message):
    request: Request
    """Exporting this gives the same pictures."""
    pictures: list[Picture]
    record: Record


class Previewed(Message):
    previews: list[FieldPreview]
    axis: int
    span: Span
    slice_count: int | None
    """None if all slices of the span were used."""
    seconds: float
    emptiness: str
    step: int = 1
    """In a draft, only every so many pixels are exact, and the others repeat them."""


class Preview(Query[Previewed]):
    """Compute statistics of fields that were loaded together, over a span of their frame."""

    fields: tuple[FieldRef, ...]
    statistics: tuple[str, ...]
    axis: int
    span: Span
    colouring: Colouring = Colouring.DIRECTION
    slices: str = ""
    mu: float | None = None
    offset: NamedMap | None = None
    cells: str = ""
    within: Region | None = None
    """Its ranges on the other two axes crop the pictures. None takes all that is loaded."""


class Project(Query[NDArray[Any]]):
    """Compute one statistic of one channel as an array. It also knows the median."""

    request: Request
    channel: int = 0
    colouring: Colouring = Colouring.DIRECTION


class Measured(Message):
    request: Request
    summary: Summary
    distribution: Table
    """The rose of normals, or the histogram of any other field."""
    profile: Table


class Measure(Query[Measured]):
    request: Request


class Volume(Message):
    region: Region
    step: int
    channels: list[NDArray[Any]]


class ReadVolume(Query[Volume]):
    """Read a region for a 3-D view, at the smallest step at which it fits."""

    field: FieldRef
    region: Region
    colouring: Colouring = Colouring.DIRECTION


class Glyphs(Query[NDArray[np.float32]]):
    """Give `(N, 2, 3)`: every so many valid voxels of a region, and the normal of each."""

    field: FieldRef
    region: Region
    steps: Shape


class Probe(Query[dict[str, Any]]):
    """Describe one voxel as `bp.probe` does, but without waiting for its brick."""

    field: FieldRef
    voxel: Shape


class SpacingStyle(Query[tuple[str, Contrast]]):
    """Give the colormap and contrast of the sheet spacing, for densities within `limits`."""

    field: FieldRef
    limits: tuple[float, float]


class Written(Message):
    path: str
    statistic: str
    content: str
    means: str = ""
    """Which kernels and device computed it."""


class Export(Query[list[Written]]):
    """Compute a request, and write it as `bp.export` does."""

    request: Request
    destination: Destination
    colouring: Colouring = Colouring.DIRECTION
    styles: dict[str, tuple[Contrast, NDArray[np.uint8]]] = field(default_factory=dict)
    """For a PNG: the contrast and the colours of pictures, by their titles."""
