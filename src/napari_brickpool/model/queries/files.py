"""Read, check and pack files. None of this needs a device."""

from dataclasses import field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.model.queries import Destination, FieldId, Message, Query, Selection
from napari_brickpool.model.results import NamedMap, Table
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
    """The `collection`, `winding` and `colour` of each point."""
    metadata: dict[str, Any] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)
    """Of each surface, by its name. It has either an entry in `grids` or one in `problems`."""
    grids: dict[str, Grid] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)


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


class Packed(Message):
    paths: list[str]
    problems: list[str]
    summary: str = ""


class Pack(Query[Packed]):
    """Pack a path, or the loaded region of a field, with the keyword options of `bp.pack`."""

    source: str | FieldId
    options: dict[str, Any]
    constants: Constants = field(default_factory=Constants)
    """They stand in for the source's own."""


class Verified(Message):
    text: str
    summary: str
    as_json: str
    faults: int
    warnings: int
    bricks: NDArray[np.integer]
    """`(N, 3)`: the faulty bricks of the first field."""
    findings: list[str]
    """What is wrong with that field."""


class Verify(Query[Verified]):
    """Check every brick of the sidecars at a path, or of some fields, which are opened anew."""

    subject: str | Selection
    full: bool = False
    sources: tuple[str, ...] = ()
    mask: str | None = None
