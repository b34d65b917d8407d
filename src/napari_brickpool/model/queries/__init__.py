"""The questions that an engine answers, and their answers, as plain data.

Each module here has a twin of the same name in `engine/answers`.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar, dataclass_transform

from napari_brickpool.core.region import Region
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Calibration, Constants

Answer = TypeVar("Answer", covariant=True)

FieldId = int
"""An engine gives one to each field that it finds or loads. It holds until it is closed."""


@dataclass_transform(frozen_default=True)
class Message:
    """The base of all that passes to or from an engine. Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True)(cls)


class Query(Message, Generic[Answer]):
    """The base of all queries. `Answer` is the type that `Engine.run` returns for it."""


class Selection(Message):
    """Fields that were found and are to be used together."""

    chosen: dict[FieldId, Kind]
    among: tuple[FieldId, ...] = ()
    """All that were found. Regions count the voxels of their normals, chosen or not."""


class FieldRef(Message):
    """A loaded field with the caller's own units and mask, which the engine does not keep."""

    id: FieldId
    constants: Constants
    calibration: Calibration | None = None
    mask: FieldId | None = None
    revision: int = 0
    """The caller counts its reloads here, so that equal references mean equal voxels."""


class Request(Message):
    """What to compute of which part of a field. The region counts the field's own voxels."""

    field: FieldRef
    region: Region
    options: Options
    is_raw: bool = False
    """Whether it is about the stored numbers, and not their decoded values."""


class Destination(Message):
    """Where a result is written."""

    path: str
    force: bool = False
    """Whether it may replace a file that is no earlier export."""
    fields: tuple[FieldId, ...] = ()
    folders: tuple[str, ...] = ()
    """Neither these nor the sources of `fields` are ever written to."""
