"""Read and place imports, check where exports go, and save results. None needs a device."""

from dataclasses import field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.model.positions import Fit, Frame
from napari_brickpool.model.queries import Destination, FieldId, Message, Query
from napari_brickpool.model.queries.viewing import Written
from napari_brickpool.model.results import NamedMap, Picture, Record, Table
from napari_brickpool.model.sections import Grid, Points
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Constants

FileKind = Literal["umbilicus", "surfaces", "points"]


class FileContent(Message):
    """An umbilicus, surfaces or point collections, in the file's own coordinates."""

    kind: FileKind
    path: str
    summary: str
    points: Points
    """Of surfaces, a sample of their vertices."""
    features: Table = field(default_factory=dict)
    """The `key`, `collection`, `winding`, `note` and `colour` of each point.

    A key comes from the point's content, so it stays valid if the file is renumbered.
    """
    metadata: dict[str, Any] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)
    """Of each surface, by its name. It has either an entry in `grids` or one in `problems`."""
    grids: dict[str, Grid] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    document: str = ""
    """The text of a file of points or of an umbilicus."""
    frame: str = ""
    """The frame that a CSV states."""
    coordinate_scale: float = 1
    """What an umbilicus's points were multiplied by, as the dataset around it asks."""


class ReadFile(Query[FileContent]):
    kind: FileKind
    paths: tuple[str, ...]
    """Only surfaces may have several."""


class ReadOffset(Query[NamedMap]):
    path: str


class CheckDestination(Query[dict[str, bool]]):
    """Raise if a result could not be written there.

    The answer lists the files that it would replace, and says which are no earlier export.
    """

    destination: Destination
    options: Options
    is_table: bool = False
    suffixes: tuple[str, ...] = ()
    """The endings that are allowed, if they are not those of any table or any picture."""


class Placed(Message):
    known_frames: list[str]
    frame: Frame | None = None
    """None if the user has to choose one."""
    reason: str = ""
    """Why that frame was taken, or why none was."""
    fit: Fit = field(default_factory=Fit)
    points: Points = field(default_factory=lambda: np.empty((0, 3)))
    """For surfaces, one point in the middle of each, in the order of their `folders`."""
    grids: dict[str, Grid] = field(default_factory=dict)


class Place(Query[Placed]):
    """Bring a file's coordinates into the frame of a loaded field, and judge how they fit."""

    content: FileContent
    field: FieldId
    constants: Constants
    frame: str = ""
    """What the file counts in. If that is empty or not known, its own or the usual one is taken."""
    insists: bool = False
    """Whether a frame that is not known raises instead."""


class Save(Query[list[Written]]):
    """Write a result that was computed earlier. Pictures are used for a PNG."""

    content: Table | NDArray[Any]
    record: Record
    destination: Destination
    pictures: list[Picture] = field(default_factory=list)
