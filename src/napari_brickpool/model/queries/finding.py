"""Find fields, and work out what loading them takes. None of this needs a device."""

from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, Shape, Span
from napari_brickpool.core.sizes import Budget
from napari_brickpool.model.arrays import InMemory
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries import FieldId, Message, Query, Selection
from napari_brickpool.model.units import Constant, Constants, Name
from napari_brickpool.model.voxel_format import LoadOptions

SAMPLE_ADDRESS = "brickpool://synthetic-scroll"
SECOND_SAMPLE_ADDRESS = "brickpool://second-run"
SCAN_ADDRESS = "brickpool://synthetic-scan"
SAMPLE_RUNS = {SAMPLE_ADDRESS: 1, SECOND_SAMPLE_ADDRESS: 2}
SAMPLES = (*SAMPLE_RUNS, SCAN_ADDRESS)


class Found(Message):
    id: FieldId
    source: str
    """The path or address that was opened to find it."""
    key: str
    """Its place within that source, which stays the same when the source is moved."""
    path: str
    name: str
    kind: Kind
    shape: Shape
    channels: int
    is_sidecar: bool
    is_named: bool
    """Whether its own path was given, and not a folder that holds others too."""
    is_ct: bool
    is_first_choice: bool
    """Whether it is loaded unless the user says otherwise."""
    no_data: float | None
    """The number that means no data, unless the user says otherwise."""
    may_round: bool
    """Whether its type has values that a pool cannot hold exactly."""
    axis_names: str


class Listing(Message):
    fields: tuple[Found, ...] = ()
    problems: tuple[str, ...] = ()
    """Why other fields beside those did not open."""

    @property
    def first_choice(self) -> Selection:
        chosen = {each.id: each.kind for each in self.fields if each.is_first_choice}
        return Selection(chosen, tuple(each.id for each in self.fields))


class Attached(Message):
    """An array in memory. An engine in another process can take only NumPy's own."""

    array: Any
    about: InMemory


class Discover(Query[Listing]):
    """List the fields at some paths or addresses, and a CT scan to lie under them."""

    paths: tuple[str, ...]
    ct: str | None = None
    earlier: tuple[str, ...] = ()
    """Sidecars that are listed too, if they lie in the same folder and align with the new ones."""
    frame: Shape | None = None
    """The shape that the CT must align with. None takes that of the usual fields."""
    attached: Attached | None = None
    """The array that the one path stands for."""


class FindCt(Query[Found]):
    """Find the level of a scan whose voxels are nearest to those of `shape`."""

    path: str
    shape: Shape


class OneField(Message):
    id: FieldId
    kind: Kind
    shape: Shape
    region: Region
    constants: Constants
    cautions: tuple[str, ...]
    emptiness: str
    """Says where the data is, if the region holds none."""
    axis_names: str


class FindOne(Query[OneField]):
    """Find the one field that a command names, and read its region as the user typed it."""

    path: str
    name: str | None = None
    kind: str | None = None
    roi: str | None = None
    fit_z: str | None = None
    options: LoadOptions = field(default_factory=LoadOptions)


class Described(Message):
    text: str
    cautions: tuple[str, ...]
    problems: tuple[str, ...]


class Describe(Query[Described]):
    """Describe the fields at a path as `brickpool info` prints them."""

    path: str
    roi: str | None = None
    fit_z: str | None = None
    as_json: bool = False


class CheckView(Query[tuple[Region, tuple[str, ...]]]):
    """Raise if a viewer could not load a path with a region that is given as the user typed it.

    The answer is that region in the voxels of the frame, and why other fields did not open.
    """

    path: str
    roi: str | None = None
    fit_z: str | None = None
    ct: str | None = None
    options: LoadOptions = field(default_factory=LoadOptions)


class Estimate(Message):
    shape: Shape
    """Of the frame: the voxels that all chosen fields' regions and positions count."""
    ratio: Shape
    """The first field's voxels for each voxel of the frame."""
    constants: Constants
    region: Region | None = None
    summary: str = ""
    cautions: tuple[str, ...] = ()
    problem: str = ""
    """Why it cannot be loaded. Empty if it can."""


class Plan(Query[Estimate]):
    """Say how much memory a load needs. It reads no brick and waits for no server."""

    selection: Selection
    shape: Shape | None = None
    ranges: tuple[Span, Span, Span] | None = None
    """They apply only if the frame has that `shape`. Otherwise the whole frame is taken."""
    typed: dict[Name, Constant] = field(default_factory=dict)
    budget: Budget | None = None


class Bricks(Message):
    is_stored: NDArray[np.bool_]
    sides: Shape
    is_known: bool
    """False if a server cannot list its chunks. Every brick then counts as stored."""


class Footprint(Message):
    """Where a field has data, which is all that placing or writing marks needs of it."""

    bricks: Bricks
    shape: Shape
    frame: Shape
    ratio: Shape
    """Its own voxels for each voxel of the frame."""
    region: Region
    """What is loaded, in the frame."""


class ListBricks(Query[Bricks]):
    """Say which bricks of a field are stored."""

    field: FieldId
