"""The pixels of one lazy layer."""

from dataclasses import dataclass, replace
from dataclasses import field as own
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.hatching import cross_hatch, hatch
from napari_brickpool.analysis.preview import project
from napari_brickpool.analysis.reading import apply_mask
from napari_brickpool.analysis.rendering import slice_pixels
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import silent
from napari_brickpool.core.region import Region, Slices
from napari_brickpool.model.statistics import Options
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.ui.controllers.loaded_field import LoadedField
from napari_brickpool.ui.layers.lazy_view import Purpose, levels

LayerData = tuple[Any, dict[str, Any], str]


@dataclass(frozen=True, eq=False)
class FieldPixels:
    loaded: LoadedField
    channel: int
    awaited: dict[Purpose, int] = own(default_factory=dict, init=False)
    """For the last reads that lacked bricks, the pool's arrivals at the time."""
    _projections: WeakValueDictionary[object, NDArray[Any]] = own(
        default_factory=WeakValueDictionary, init=False
    )
    """napari asks once for each level."""

    def __deepcopy__(self, memo: object) -> Self:
        """A duplicate shares the pool, but may be moved on its own."""
        return replace(self)

    @property
    def is_rgba(self) -> bool:
        return self.loaded.field.codec.colormap is None

    @property
    def shows_values(self) -> bool:
        """Whether it shows the field itself, and nothing derived from it."""
        return type(self) is FieldPixels

    def pixels(self, roi: Slices, purpose: Purpose) -> NDArray[Any]:
        loaded, arrivals = self.loaded, self.loaded.arrivals
        stored, lacking = self._read(loaded.field.pool, roi, purpose)
        pools = filter(None, (loaded.field.pool, loaded.where))
        damage = [
            (pool, at) for pool in pools if (at := pool.storage.damaged_voxels(roi)) is not None
        ]
        if damage and purpose is Purpose.VALUES:
            raise BrickpoolError(damage[0][0].storage.damage)
        if (where := loaded.where) is not None:
            mask, more = self._read(where, roi, purpose)
            stored = apply_mask(stored, mask)
            lacking = more if lacking is None else lacking if more is None else lacking | more
        if lacking is not None and purpose is Purpose.VALUES:
            raise BrickpoolError(
                f"Not all of these planes of {loaded.name} are loaded, and a layer does not wait "
                "for them. Leave its resolution on auto, and use the Brick pool dock for previews."
            )
        pixels = self._drawn(stored)
        self.awaited.pop(purpose, None)
        if lacking is not None:
            self.awaited[purpose] = arrivals
            hatch(pixels, lacking)
        for _, voxels in damage:
            cross_hatch(pixels, voxels)
        return pixels

    def projection(self, statistic: str, axis: int, region: Region, *, again: bool) -> NDArray[Any]:
        loaded = self.loaded
        if not self.shows_values:
            raise BrickpoolError(f"This layer has no projection. Project {loaded.name} itself.")
        key = statistic, axis, region, loaded.field, loaded.mask, loaded.colouring
        if not again or (values := self._projections.get(key)) is None:
            query = replace(loaded.query(loaded.region, Options((statistic,), axis)), region=region)
            values = self._projections[key] = self._project(query)
        return values

    def has_projected(self, values: NDArray[Any]) -> bool:
        return any(np.may_share_memory(values, own) for own in self._projections.values())

    def is_outdated(self, purpose: Purpose) -> bool:
        """Whether bricks have arrived since a read that lacked some."""
        return self.awaited.get(purpose, arrivals := self.loaded.arrivals) != arrivals

    def plane_on_screen(self, axis: int) -> float | None:
        position = self.loaded.slider_position(self) if self.loaded.slider_position else ()
        return position[axis] if position else None

    def _project(self, query: Computation) -> NDArray[Any]:
        job = partial(project, query, self.channel, self.loaded.colouring)
        if self.loaded.slider_position is None:  # no scene, and perhaps no Qt
            return job(silent)
        from napari_brickpool.ui.widgets.waiting import wait_for

        noun = "rows" if "median" in query.options.statistics else "bricks, "
        return wait_for("The projection", job, noun)

    def _read(
        self, pool: BrickPool, roi: Slices, purpose: Purpose
    ) -> tuple[Tensor, NDArray[np.bool_] | None]:
        if self.loaded.slider_position is None:
            return pool.read(roi), None
        is_wanted = purpose is Purpose.PLANE and self.loaded.is_in_place
        return pool.storage.read_available(roi, id(self) if is_wanted else None)

    def _drawn(self, stored: Tensor) -> NDArray[Any]:
        return slice_pixels(self.loaded.field, self.channel, self.loaded.colouring, stored)


def layer_data(loaded: LoadedField) -> list[LayerData]:
    """Describe the layers that show a field's slices, as a napari reader does."""
    layers = []
    for channel, contrast in enumerate(loaded.contrasts):
        name = loaded.title + (f" channel {channel}" if len(loaded.contrasts) > 1 else "")
        settings = loaded.lazy_settings(loaded.field.codec.colormap, contrast.limits)
        data = levels(FieldPixels(loaded, channel), loaded.own_region)
        layers.append((data, settings | {"name": name}, "image"))
    return layers
