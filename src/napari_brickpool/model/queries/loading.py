"""Bring fields onto a device."""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, Shape
from napari_brickpool.core.sizes import Budget
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries import FieldId, Message, Query, Selection
from napari_brickpool.model.queries.finding import Attached
from napari_brickpool.model.results import Colouring, Contrast
from napari_brickpool.model.units import Constants
from napari_brickpool.model.voxel_format import LoadOptions


class Devices(Message):
    names: tuple[str, ...]
    budget: Budget | None
    problem: str = ""
    """Why there is no budget."""


class Survey(Query[Devices]):
    """List the devices, and measure how much memory a load may take on one of them."""

    device: str = "auto"
    memory: str | None = None
    replaced: tuple[FieldId, ...] = ()
    """The memory of these fields counts as free."""


class WarmUp(Query[None]):
    """Start to compile what the pictures of these fields need."""

    selection: Selection
    device: str = "auto"


class ColourKey(Query[NDArray[np.uint8]]):
    """Give `(256, 256, 4)`: the colour of each normal, by its stored ny and nx."""

    colouring: Colouring


class Loaded(Message):
    id: FieldId
    name: str
    """No two fields of one load share a name."""
    kind: Kind
    is_ct: bool
    shape: Shape
    frame: Shape
    ratio: Shape
    """Its own voxels for each voxel of the frame."""
    region: Region
    """In the frame."""
    constants: Constants
    folder: str
    channel_names: tuple[str, ...]
    colormaps: tuple[str | None, ...]
    """One for each layer that shows it. None if it is drawn as RGBA, as normals are."""
    contrasts: tuple[Contrast, ...]
    """One for each layer that shows it, before any calibration."""
    position: Shape
    """The voxel of the frame whose plane was loaded first."""
    axis_names: str
    times: int
    """The number of time points in its series."""
    t: int | None
    finer: tuple[tuple[Shape, Region], ...]
    """Each finer level of a scan, coarsest first: its ratio to the field, and its own region."""
    unit: str = ""
    """The unit of its values before any calibration. A comparison has its real unit."""


class Load(Query[tuple[Loaded, ...]]):
    """Make a pool for each field, or for none. Bricks come with `Fill`, or as work needs them."""

    selection: Selection
    region: Region
    """In the frame."""
    device: str = "auto"
    memory: str | None = None
    axis: int | None = None
    """The axis that a viewer looks along. With it, contrasts and a first plane are made ready."""
    position: Shape | None = None
    """Where that plane lies. None takes the middle of the data."""
    scheduler: str | None = None
    """A Dask scheduler, whose workers then compute the previews."""
    options: LoadOptions | None = None
    """How the fields that are plain images are read. None leaves them as they were found."""
    attached: Attached | None = None
    """The present array of a field that was found in memory."""
    compares: bool = False
    """Whether to leave room for a `Compare`: what the largest could need, but at most a third."""


class Reload(Query[None]):
    """Give loaded fields other voxels of the same shape. They keep their ids, and need a `Fill`."""

    fields: tuple[FieldId, ...]
    """All that were loaded together. Only those of a series or of `attached` change."""
    t: int | None
    attached: Attached | None = None
    memory: str | None = None


class Fill(Query[str]):
    """Load all bricks of those fields that fit, and describe the result in a sentence."""

    fields: tuple[FieldId, ...]
    is_viewed: bool = False
    """If so, planes on screen load first, and a damaged brick is left out instead of raising."""
    seconds: float = 0
    """How long the load has taken so far."""
