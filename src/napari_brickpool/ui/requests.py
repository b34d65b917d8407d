"""What the widgets ask for, frozen, and the checks that need no device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.fields.colouring import Colouring
from napari_brickpool.region import Region
from napari_brickpool.sources.alignment import Placement, place
from napari_brickpool.sources.discovery import FoundField
from napari_brickpool.sources.kinds import Kind
from napari_brickpool.sources.occupancy import why_empty

if TYPE_CHECKING:
    from napari_brickpool.ui.loaded_field import LoadedField

SAMPLE_ADDRESS = "brickpool://synthetic-scroll"


@dataclass(frozen=True)
class LoadRequest:
    fields: tuple[FoundField, ...]
    placements: tuple[Placement, ...]
    region: Region
    """In the placements' frame."""
    device: str

    def check_has_data(self) -> None:
        for placement in self.placements:
            if emptiness := why_empty(placement.source, placement.own_region(self.region)):
                finer = f" Its voxels are {placement.ratio} to one of the ranges'."
                raise BrickpoolError(emptiness + (finer if max(placement.ratio) > 1 else ""))


@dataclass(frozen=True)
class PreviewRequest:
    fields: tuple["LoadedField", ...]
    statistic: str
    axis: int
    region: Region
    """In the fields' frame."""
    colouring: Colouring


def first_choice(fields: Sequence[FoundField]) -> list[FoundField]:
    """What to tick at first: the newest folder's fields, but signed distance only on its own."""
    folders = {field.sidecar.path.parent: field.sidecar.modified for field in fields}
    newest = max(folders, key=folders.__getitem__)
    siblings = [field for field in fields if field.sidecar.path.parent == newest]
    return [field for field in siblings if field.kind is not Kind.SIGNED_DISTANCE] or siblings


def place_fields(
    chosen: Sequence[FoundField], among: Sequence[FoundField]
) -> tuple[Placement, ...]:
    if not chosen:
        raise BrickpoolError("No field is ticked. Tick one to load it.")
    return tuple(place([field.sidecar for field in chosen], [field.sidecar for field in among]))
