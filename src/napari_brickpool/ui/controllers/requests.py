"""A load as the dock asks for it, frozen, and the checks that need no device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Roi, Shape, triple
from napari_brickpool.model.units import Constant, Name
from napari_brickpool.model.world import World, worlds
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.discovery import FoundField
from napari_brickpool.sources.occupancy import central_plane, why_empty
from napari_brickpool.sources.selection import first_choice, frame_constants, place_fields

SAMPLE_ADDRESS = "brickpool://synthetic-scroll"


@dataclass(frozen=True)
class LoadRequest:
    fields: tuple[FoundField, ...]
    placements: tuple[Placement, ...]
    region: Region
    """In the placements' frame."""
    device: str
    world: World
    typed: Mapping[Name, Constant]
    """Constants that stand in for the fields' own."""
    memory: str | None = None
    axis: int = 0
    """The one that the viewer looks along."""
    position: Shape | None = None
    """Where the sliders are to stand, in the frame. None is amid the data."""

    @classmethod
    def unprompted(cls, found: Sequence[FoundField], roi: Roi, device: str) -> Self:
        """The fields that would start ticked, checked as the dock would check them."""
        chosen = tuple(first_choice(found))
        placements = place_fields(chosen, found)
        region = Region.whole(placements[0].frame).select(roi, str(placements[0].source.path))
        request = cls(
            chosen, placements, region, device, worlds(frame_constants(chosen, placements))[0], {}
        )
        request.check_has_data()
        return request

    @property
    def own_regions(self) -> list[Region]:
        return [placement.own_region(self.region) for placement in self.placements]

    @property
    def first_position(self) -> Shape:
        if self.position is not None and self.region.covers(Region.cell(self.position)):
            return self.position
        first, region = self.placements[0], self.own_regions[0]
        planes = (central_plane(first.source, region, n) // first.ratio[n] for n in range(3))
        return triple(
            min(plane, end - 1) for plane, end in zip(planes, self.region.stop, strict=True)
        )

    def check_has_data(self) -> None:
        for placement in self.placements:
            if emptiness := why_empty(placement.source, placement.own_region(self.region)):
                finer = f" Its voxels are {placement.ratio} to one of the ranges'."
                raise BrickpoolError(emptiness + (finer if max(placement.ratio) > 1 else ""))
