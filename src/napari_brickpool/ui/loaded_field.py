"""A loaded field and the lazy layers that show it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as own
from typing import Any

from numpy.typing import NDArray

from napari_brickpool.analysis.hatching import hatch
from napari_brickpool.analysis.picture import Contrast
from napari_brickpool.analysis.rendering import slice_colormap, slice_pixels
from napari_brickpool.errors import BrickpoolError
from napari_brickpool.fields.colouring import Colouring
from napari_brickpool.fields.field import Field
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.read_ahead import FORERUNNER
from napari_brickpool.region import AXES, Region, Slices
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.calibration import AS_STORED
from napari_brickpool.sources.constants import OF_VALUES, Constant, Constants, Name
from napari_brickpool.sources.kinds import Kind
from napari_brickpool.sources.pieces import View
from napari_brickpool.sources.world import World
from napari_brickpool.ui.lazy_view import PixelSource, Purpose, levels

LayerData = tuple[Any, dict[str, Any], str]


def calibrated(pool: BrickPool, kind: Kind, constants: Constants) -> Field:
    calibration = (constants.calibration(kind) or AS_STORED) if kind in OF_VALUES else None
    return Field(pool, kind=kind, calibration=calibration)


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

    @property
    def is_paged(self) -> bool:
        pager = self.field.pool._pager
        return pager is not None and not pager.has_room_for_all

    @property
    def is_reading_ahead(self) -> bool:
        read_ahead = self.field.pool._read_ahead
        return read_ahead is not None and read_ahead.busy

    @property
    def arrivals(self) -> int:
        return 0 if (pager := self.field.pool._pager) is None else pager.arrivals

    @property
    def problems(self) -> list[str]:
        pool = self.field.pool
        failure = "" if pool.resident or pool._read_ahead is None else pool._read_ahead.problem
        return list(filter(None, (failure, pool._damage)))

    @property
    def own_region(self) -> Region:
        return self.placement.own_region(self.region)

    @property
    def scale(self) -> list[float]:
        return self.world.scale(self.placement.ratio)

    @property
    def translate(self) -> list[float]:
        return self.world.position(self.own_region.start, self.placement.ratio)

    def ask_for(self, plane: Region) -> None:
        """Queue a plane of the frame, before there is a layer to ask for it."""
        if (read_ahead := self.field.pool._read_ahead) is not None:
            read_ahead.look_at(FORERUNNER, View(self.placement.own_region(plane)))

    def recalibrate(self, typed: Mapping[Name, Constant]) -> float:
        """Gives the factor by which its values have changed."""
        old, self.typed = self.field, dict(typed)
        self.field = calibrated(old.pool, old.kind, self.constants.edited(typed))
        return self.field._decoding.scale / old._decoding.scale

    def layer_data(self) -> list[LayerData]:
        colormap = slice_colormap(self.field)
        layers = []
        for channel, contrast in enumerate(self.contrasts):
            settings = {
                "name": self.name + (f" channel {channel}" if len(self.contrasts) > 1 else ""),
                "multiscale": True,
                "rgb": colormap is None,
                "colormap": colormap or "gray",
                "contrast_limits": contrast.limits,
                "scale": self.scale,
                "translate": self.translate,
                "units": (self.world.layer_unit,) * 3,
                "axis_labels": tuple(AXES),
                # Any other mode has napari copy a whole slab to the host.
                "projection_mode": "none",
                "interpolation3d": "nearest",
            }
            layers.append((levels(FieldPixels(self, channel), self.own_region), settings, "image"))
        return layers


@dataclass(frozen=True, eq=False)
class FieldPixels:
    """The pixels of one layer."""

    loaded: LoadedField
    channel: int
    awaited: dict[Purpose, int] = own(default_factory=dict)
    """For the last reads that lacked bricks, the pool's arrivals at the time."""

    def __deepcopy__(self, memo: object) -> "FieldPixels":
        """A duplicate shares the pool, but may be moved on its own."""
        return FieldPixels(self.loaded, self.channel)

    @property
    def is_rgba(self) -> bool:
        return self.loaded.field.kind is Kind.NORMALS

    def pixels(self, roi: Slices, purpose: Purpose) -> NDArray[Any]:
        loaded, pool, arrivals = self.loaded, self.loaded.field.pool, self.loaded.arrivals
        if loaded.slider_position is None:
            stored, lacking = pool.read(roi), None
        else:
            is_wanted = purpose is Purpose.PLANE and loaded.is_in_place
            stored, lacking = pool._glance(roi, id(self) if is_wanted else None)
        if lacking is not None and purpose is Purpose.VALUES:
            raise BrickpoolError(
                f"Not all of these planes of {loaded.name} are loaded, and a layer does not wait "
                "for them. Leave its resolution on auto and its projection mode on none, and use "
                "the Brick pool dock for projections."
            )
        pixels = slice_pixels(loaded.field, self.channel, loaded.colouring, stored)
        self.awaited.pop(purpose, None)
        if lacking is not None:
            self.awaited[purpose] = arrivals
            hatch(pixels, lacking)
        return pixels

    def is_outdated(self, purpose: Purpose) -> bool:
        """Whether bricks have arrived since a read that lacked some."""
        return self.awaited.get(purpose, arrivals := self.loaded.arrivals) != arrivals

    def plane_on_screen(self, axis: int) -> float | None:
        position = self.loaded.slider_position(self) if self.loaded.slider_position else ()
        return position[axis] if position else None
