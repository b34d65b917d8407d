"""Write points, umbilici and surfaces. Each answer is a sentence that says what was written."""

from typing import Literal

from napari_brickpool.model.positions import Frame
from napari_brickpool.model.queries import Destination, FieldId, Query
from napari_brickpool.model.queries.files import FileContent
from napari_brickpool.model.results import Table
from napari_brickpool.model.sections import Grid
from napari_brickpool.model.units import Constants


class WriteMarks(Query[str]):
    """Write point collections as JSON or CSV, or an umbilicus. Only force replaces a file."""

    kind: Literal["points", "umbilicus"]
    table: Table
    """`zyx` in the voxels of the frame, and `key`, `collection`, `winding`, `note` and `colour`.

    A point keeps the key that `original` gives it. Any other key makes it a new point.
    """
    field: FieldId
    constants: Constants
    destination: Destination
    frame: str = "fit"
    """What the written file counts in."""
    original: FileContent | None = None
    """The file that was edited. Its points whose keys are not in the table are deleted."""
    original_frame: Frame | None = None
    """The frame in which `Place` took the original."""


class WriteSurface(Query[str]):
    """Write a grid in the voxels of the frame as a tifxyz folder."""

    grid: Grid
    field: FieldId
    constants: Constants
    destination: Destination
    frame: str = "fit"
