"""Compare two runs, and list the places where a field is largest."""

from napari_brickpool.core.region import Region
from napari_brickpool.model.queries import FieldId, FieldRef, Message, Query
from napari_brickpool.model.queries.loading import Loaded
from napari_brickpool.model.results import Record, Table


class Compare(Query[Loaded]):
    """Make the field b - a, or the degrees between two fields of normals.

    Its bricks come with `Fill`, or as work needs them. Close it before `a` and `b`.
    """

    a: FieldRef
    b: FieldRef
    """The calibrations and masks of both apply."""
    beside: tuple[FieldId, ...]
    """All loaded fields that share the budget. The difference takes only what they leave."""
    memory: str | None = None


class Hotspotted(Message):
    table: Table
    """z, y and x in the field's own voxels, and the value there."""
    record: Record
    unit: str
    both: int
    """The voxels that have a value. For a comparison, both runs have data there."""
    only_a: int
    only_b: int


class Hotspots(Query[Hotspotted]):
    """List separate places as `bp.hotspots` does, the largest |value| first."""

    field: FieldRef
    region: Region
    """In the frame."""
    count: int = 20
