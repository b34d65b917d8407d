"""A loaded field, with its place in the viewer and its mask."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.core.region import AXES, Region, Shape
from napari_brickpool.fields.field import Field
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.names import MASKED
from napari_brickpool.model.picture import Colouring, Contrast, Limits
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import AS_STORED, OF_VALUES, Constant, Constants, Name
from napari_brickpool.model.world import World
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.prefetch import FORERUNNER
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.partition import View
from napari_brickpool.ui.layers.lazy_view import PixelSource


def calibrated(
    pool: BrickPool, kind: Kind, constants: Constants, typed: Mapping[Name, Constant], ratio: Shape
) -> Field:
    """`typed` counts the frame's voxels, each `ratio` of the pool's."""
    positions = Constants(typed).of_frame([1 / each for each in ratio])
    constants = constants.edited(typed).edited(positions.found)
    calibration = (constants.calibration(kind) or AS_STORED) if kind in OF_VALUES else None
    field = Field(pool, kind=kind, calibration=calibration)
    field.constants = constants
    return field


@dataclass(eq=False)
class LoadedField:
    name: str
    field: Field
    placement: Placement
    region: Region
    """In the frame."""
    contrasts: list[Contrast]
    """One for each layer."""
    constants: Constants
    """The field's own, without those typed in."""
    typed: Mapping[Name, Constant]
    """In the frame's voxels."""
    world: World
    is_ct: bool = False
    colouring: Colouring = Colouring.DIRECTION
    slider_position: Callable[[PixelSource], Sequence[float]] | None = None
    """Where the viewer's sliders stand in one layer's data; empty if that is not known.

    None if no scene shows it. Nothing would draw it again then, so its reads wait for bricks.
    """
    is_in_place: bool = False
    """Until its sliders are set, napari asks for planes that no one will see."""
    mask: "LoadedField | None" = None
    """Where that has no data, this shows none."""

    @property
    def title(self) -> str:
        return self.name + (MASKED if self.mask else "")

    @property
    def where(self) -> BrickPool | None:
        return self.mask.field.pool if self.mask else None

    @property
    def is_resident(self) -> bool:
        return self.field.pool.resident and (self.mask is None or self.mask.is_resident)

    @property
    def is_paged(self) -> bool:
        return self.field.pool.storage.is_paged

    @property
    def is_reading_ahead(self) -> bool:
        prefetcher = self.field.pool.storage.prefetcher
        is_masks = self.mask is not None and self.mask.is_reading_ahead
        return is_masks or (prefetcher is not None and prefetcher.busy)

    @property
    def arrivals(self) -> int:
        own = 0 if (pager := self.field.pool.storage.pager) is None else pager.arrivals
        return own + (self.mask.arrivals if self.mask else 0)

    @property
    def problems(self) -> list[str]:
        storage = self.field.pool.storage
        prefetcher = storage.prefetcher
        failure = "" if storage.is_resident or prefetcher is None else prefetcher.problem
        damage = storage.damage and f"Damaged bricks are cross-hatched. {storage.damage}"
        return list(filter(None, (failure, damage, storage.caution)))

    @property
    def own_region(self) -> Region:
        return self.placement.own_region(self.region)

    @property
    def scale(self) -> list[float]:
        return self.world.scale(self.placement.ratio)

    @property
    def translate(self) -> list[float]:
        return self.world.position(self.own_region.start, self.placement.ratio)

    @property
    def placing(self) -> dict[str, Any]:
        """For a layer whose indices count from the start of the loaded region."""
        return {
            "scale": self.scale,
            "translate": self.translate,
            "units": (self.world.layer_unit,) * 3,
            "axis_labels": tuple(AXES),
            # Any other mode has napari copy a whole slab to the host.
            "projection_mode": "none",
        }

    def query(self, region: Region, options: Options) -> Computation:
        """`region` is in the frame."""
        return Computation(self.field, self.placement.own_region(region), options, self.where)

    def is_as_in(self, query: Computation) -> bool:
        """Whether its unit and mask are still those of `query`."""
        return (self.field, self.where) == (query.field, query.where)

    def ask_for(self, plane: Region) -> None:
        """Queue a plane of the frame, before there is a layer to ask for it."""
        if (prefetcher := self.field.pool.storage.prefetcher) is not None:
            prefetcher.look_at(FORERUNNER, View(self.placement.own_region(plane)))

    def recalibrate(self, typed: Mapping[Name, Constant]) -> float:
        """Gives the factor by which its values have changed."""
        old, self.typed = self.field, dict(typed)
        self.field = calibrated(old.pool, old.kind, self.constants, typed, self.placement.ratio)
        factor = self.field.codec.decoding.scale / old.codec.decoding.scale
        self.contrasts = [contrast.stretched(factor) for contrast in self.contrasts]
        return factor

    def lazy_settings(self, colormap: str | None, limits: Limits) -> dict[str, Any]:
        return self.placing | {
            "multiscale": True,
            "rgb": colormap is None,
            "colormap": colormap or "gray",
            "contrast_limits": limits,
            "interpolation3d": "nearest",
        }
