"""`LoadedField`: a field of the engine as one viewer shows it, with its units and its mask."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from napari.layers import Image
from numpy.typing import ArrayLike, NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.engine.protocol import Engine
from napari_brickpool.model.casting import usual_threshold
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.names import MASKED
from napari_brickpool.model.queries import FieldRef, Request
from napari_brickpool.model.queries.loading import Loaded
from napari_brickpool.model.queries.viewing import Status
from napari_brickpool.model.results import Colouring, Contrast, Limits
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import AS_STORED, OF_VALUES, Constant, Constants, Name
from napari_brickpool.model.world import World, own_region
from napari_brickpool.ui.scene.source_layer import constants_of


class LoadedField:
    def __init__(self, engine: Engine, facts: Loaded) -> None:
        self.engine, self.facts = engine, facts
        self.id, self.name, self.kind, self.ratio = facts.id, facts.name, facts.kind, facts.ratio
        self.region, self.own_region = facts.region, self.own(facts.region)
        """What is loaded, in the voxels of the frame and in the field's own."""
        self.world, self.colouring = World(), Colouring.DIRECTION
        self.mask: LoadedField | None = None
        """Where that field has no data, this one shows none."""
        self.layer: Image | None = None
        """The user's own layer that is its source. It then has no layer of ours."""
        self.revision = self.run = 0
        self.screen_pixel = 0.0
        """The length that one pixel of the screen shows, in the viewer's unit. 0 if not known."""
        self.operands: tuple[LoadedField, ...] = ()
        """The fields that it is computed from: two runs, or a scan."""
        self.calibrate({})

    def calibrate(self, typed: Mapping[Name, Constant]) -> None:
        """`typed` stands in for the field's own constants, and counts the frame's voxels."""
        positions = Constants(typed).of_frame([1 / each for each in self.ratio]).found
        self.typed = {n: typed[n] for n in OF_VALUES.get(self.kind, ()) if n in typed} | dict(
            positions
        )
        own = self.facts.constants if self.layer is None else constants_of(self.layer)
        self.constants = own.edited(self.typed)
        found = self.constants.calibration(self.kind)
        self.calibration = (found or AS_STORED) if self.kind in OF_VALUES else None

    @property
    def ref(self) -> FieldRef:
        return FieldRef(
            self.id,
            self.constants,
            self.calibration,
            self.mask.id if self.mask else None,
            self.revision,
        )

    @property
    def title(self) -> str:
        return self.name + (MASKED if self.mask else "")

    @property
    def is_directional(self) -> bool:
        return self.kind.is_directional

    @property
    def arrivals(self) -> int:
        """It changes whenever bricks of the field or of its mask have been loaded."""
        return sum(status.arrivals for status in self.statuses)

    def holds(self, zyx: ArrayLike) -> NDArray[np.bool_]:
        """Say which `(..., 3)` points of the frame are nearest to a voxel of the loaded region."""
        return self.region.holds(np.round(np.asarray(zyx)))

    @property
    def unit(self) -> str:
        return self.calibration.unit if self.calibration else self.facts.unit

    @property
    def value_scale(self) -> float:
        """The value of one step of the stored numbers."""
        return self.calibration.scale if self.calibration else 1

    @property
    def contrasts(self) -> list[Contrast]:
        return [each.stretched(self.value_scale) for each in self.facts.contrasts]

    @property
    def usual_thresholds(self) -> list[float]:
        """For each channel, the value at which the lit 3-D view starts to find surfaces."""
        return [usual_threshold(self.kind, each.limits) for each in self.contrasts]

    @property
    def statuses(self) -> list[Status]:
        """Its own, and its mask's."""
        return [self.engine.status(each.id) for each in (self, self.mask) if each is not None]

    @property
    def scale(self) -> list[float]:
        return self.world.scale(self.ratio)

    @property
    def translate(self) -> list[float]:
        return self.world.position(self.own_region.start, self.ratio)

    @property
    def placing(self) -> dict[str, Any]:
        """The settings of a layer whose indices count from the start of the loaded region."""
        return {
            "scale": self.scale,
            "translate": self.translate,
            "units": self.world.layer_units,
            "axis_labels": tuple(self.facts.axis_names),
            # Any other mode has napari copy a whole slab to the host.
            "projection_mode": "none",
        }

    def own(self, region: Region) -> Region:
        """Turn a region of the frame into the field's own voxels."""
        return own_region(region, self.facts.frame, self.ratio, self.facts.shape)

    def request(self, region: Region, options: Options) -> Request:
        """`region` is in the frame."""
        return Request(self.ref, self.own(region), options)

    def lazy_settings(self, colormap: str | None, limits: Limits) -> dict[str, Any]:
        return self.placing | {
            "multiscale": True,
            "rgb": colormap is None,
            "colormap": colormap or "gray",
            "contrast_limits": limits,
            "interpolation3d": "nearest",
        }


def main_fields(fields: Sequence[LoadedField]) -> tuple[LoadedField, ...]:
    """A CT is one of them only if it is alone."""
    return tuple(each for each in fields if not each.facts.is_ct) or tuple(fields)


def twin_of(loaded: LoadedField, fields: Sequence[LoadedField]) -> LoadedField | None:
    """Give the field of the other run that measures the same thing."""

    def sort(field: LoadedField) -> object:
        return field.kind, field.unit, field.facts.is_ct, len(field.facts.channel_names)

    alike = [each for each in fields if sort(each) == sort(loaded) and not each.operands]
    ours, theirs = ([f for f in alike if (f.run == loaded.run) == own] for own in (True, False))
    return dict(zip(ours, theirs, strict=False)).get(loaded)


def frame_constants(fields: Sequence[LoadedField]) -> Constants:
    """Give what the fields know about positions in their common frame."""
    own = (each.constants.of_frame(each.ratio) for each in main_fields(fields))
    return reduce(Constants.backed_by, own, Constants())


def masks_of(fields: Sequence[LoadedField]) -> dict[LoadedField, LoadedField]:
    """Pair all normals with the gradient magnitude that masks them, as Lasagna and VC3D do."""
    pairs = {}
    for normals in (each for each in fields if each.is_directional):
        densities = (each for each in fields if each.kind is Kind.GRADIENT_MAGNITUDE)
        suited = [each for each in densities if each.facts.shape == normals.facts.shape]
        masks = [each for each in suited if each.facts.folder == normals.facts.folder] or suited
        if len(masks) != 1:
            raise BrickpoolError(
                f"Masking {normals.name} takes one gradient magnitude of the same shape, and "
                f"{len(masks)} are loaded. Tick one, and load again."
            )
        pairs[normals] = masks[0]
    if not pairs:
        raise BrickpoolError("There are no normals to mask. Load them too.")
    return pairs
