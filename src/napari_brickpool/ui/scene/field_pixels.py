"""The pixels of the lazy layers: a field's values, its sheet spacing, and its stored bricks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape
from napari_brickpool.model.comparison import ONLY_COLOURS, only_in
from napari_brickpool.model.queries import FieldRef, Request
from napari_brickpool.model.queries.viewing import Project, Purpose, TileRequest
from napari_brickpool.model.results import NO_DATA
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.world import MICROMETRES
from napari_brickpool.ui.scene.lazy_view import PixelSource, Wanted, levels
from napari_brickpool.ui.scene.loaded_field import LoadedField

LayerData = tuple[Any, dict[str, Any], str]
Sliders = Callable[[PixelSource], Sequence[float] | None]
"""It says where the sliders stand in a layer's data, or gives None while they are not set yet."""

_TIME_AXIS = {"scale": 1, "translate": 0, "units": "pixel", "axis_labels": "t"}

_HATCHING = np.array([(60, 60, 60, 255), (170, 170, 170, 255)], np.uint8)

ABSENT, STORED, STORED_TOO, AT_FAULT = range(4)
BRICK_COLOURS = np.array(
    [(0, 0, 0, 0), (0, 220, 255, 45), (0, 220, 255, 95), (255, 30, 30, 190)], np.uint8
)
"""Neighbours differ like a chessboard, because outlines would vanish when zoomed out."""


@dataclass(frozen=True, eq=False)
class FieldPixels:
    loaded: LoadedField
    sliders: Sliders | None
    """None if no scene shows it. Nothing would draw it again then, so it waits for its bricks."""
    channel: int = 0
    spacing_of: FieldRef | None = None
    """With it, the layer shows the sheet spacing of the field as it was calibrated then."""
    awaited: dict[Purpose, int] = field(default_factory=dict, init=False)
    """The field's arrivals at the first read that lacked bricks. Clear it before drawing again.

    A later read that is whole does not clear it, because that may be the thumbnail's.
    """
    thinned: dict[tuple[int, Shape], int] = field(default_factory=dict, init=False)
    """The last `Tile.step` above 1, by the level and the steps that were asked for."""
    _projections: WeakValueDictionary[str, NDArray[Any]] = field(
        default_factory=WeakValueDictionary, init=False
    )
    """They are kept because napari asks once for each level."""

    def __deepcopy__(self, memo: object) -> Self:
        """A duplicate shares the field, but may be moved on its own."""
        return replace(self)

    @property
    def is_rgba(self) -> bool:
        return self.loaded.is_directional

    @property
    def key(self) -> str:
        """The name of the field's own layer in a saved workspace."""
        return f"channel {self.channel} | {self.loaded.name}"

    @property
    def unit(self) -> str:
        return "" if self.is_rgba else self.loaded.unit if self.shows_values else MICROMETRES

    @property
    def shows_values(self) -> bool:
        """Whether it shows the field itself, and nothing derived from it."""
        return self.spacing_of is None

    def pixels(self, wanted: Wanted) -> NDArray[Any]:
        region, steps, purpose, level, t, is_drawn = wanted
        loaded, arrivals = self.loaded, self.loaded.arrivals
        # Until its sliders are set, napari asks for planes that no one will see.
        viewer = None if self.sliders is None or self.sliders(self) is None else id(self)
        ref, need = self.spacing_of or loaded.ref, purpose if self.sliders else Purpose.COMPLETE
        look = self.channel, loaded.colouring, self.spacing_of is not None
        is_for_screen = is_drawn and need in (Purpose.PLANE, Purpose.OVERVIEW)
        step = self.screen_step(level, steps) if is_for_screen else 0
        tile = loaded.engine.tile(
            TileRequest(ref, region, steps, need, *look, viewer, level, t, step)
        )
        if tile.step > 1 and need is Purpose.PLANE:
            self.thinned[level, steps] = tile.step
        if not tile.is_whole:
            self.awaited.setdefault(purpose, arrivals)
        return tile.pixels

    def screen_step(self, level: int, steps: Shape) -> int:
        """Count the pixels of a tile that fall on one of the screen's, at the present zoom."""
        loaded = self.loaded
        ratio = loaded.facts.finer[level - 1][0] if level else 1
        sides = np.abs(np.divide(loaded.scale, ratio)) * steps
        return max(int(loaded.screen_pixel / sides.max()), 1)

    @property
    def is_too_coarse(self) -> bool:
        """Whether the viewer has zoomed in on pixels that a server had left out."""
        return any(step > self.screen_step(*tile) for tile, step in self.thinned.items())

    def projection(self, statistic: str, axis: int, region: Region, *, again: bool) -> NDArray[Any]:
        from napari_brickpool.ui.widgets.job_bar import wait_for  # only this needs Qt

        loaded = self.loaded
        if not self.shows_values:
            raise BrickpoolError(f"This layer has no projection. Project {loaded.name} itself.")
        request = Request(loaded.ref, region, Options((statistic,), axis))
        query = Project(request, self.channel, loaded.colouring)
        if not again or (values := self._projections.get(repr(query))) is None:
            noun = "rows" if statistic == "median" else "bricks, "
            values = wait_for("The projection", partial(loaded.engine.run, query), noun)
            # A layer's slice of it keeps it alive only if it is no view itself.
            self._projections[repr(query)] = values = np.array(values)
        return values

    def has_projected(self, values: NDArray[Any]) -> bool:
        return any(np.may_share_memory(values, own) for own in self._projections.values())

    def is_outdated(self, purpose: Purpose) -> bool:
        """Say whether bricks have arrived since a read that lacked some."""
        return purpose in self.awaited and self.awaited[purpose] != self.loaded.arrivals

    def plane_on_screen(self, axis: int) -> float | None:
        position = self.sliders(self) if self.sliders else None
        return position[axis] / self._finest[axis] if position else None

    def own_voxels(self, layer: Any, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn `(N, 3)` points of the viewer into the field's voxels, however a layer was moved."""
        data = [layer.world_to_data((*[0] * (layer.ndim - 3), *each))[-3:] for each in points]
        return np.asarray(np.divide(data, self._finest) + self.loaded.own_region.start)

    @property
    def scale(self) -> list[float]:
        """The scale of its layer, whose finest level may be finer than the field."""
        return list(map(float, np.divide(self.loaded.scale, self._finest)))

    @property
    def _finest(self) -> Shape:
        finer = self.loaded.facts.finer if self.shows_values else ()
        return finer[-1][0] if finer else (1, 1, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class BrickPixels(FieldPixels):
    marks: NDArray[np.uint8]
    """For each cell of the brick grid, its row of BRICK_COLOURS."""
    sides: Shape
    is_rgba, shows_values = True, False

    def pixels(self, wanted: Wanted) -> NDArray[Any]:
        marks, region, steps = self.marks, wanted.region, wanted.steps
        cells = [np.arange(*region.ends[n], steps[n]) // self.sides[n] for n in range(3)]
        for axis in np.argsort(list(map(len, cells))):
            marks = marks.take(cells[axis], axis)
        return BRICK_COLOURS.view(np.uint32)[:, 0].take(marks)[..., None].view(np.uint8)


@dataclass(frozen=True, eq=False)
class CoveragePixels(FieldPixels):
    """The voxels of a comparison at which only one run has data, in a colour for each."""

    is_rgba, shows_values = True, False

    def pixels(self, wanted: Wanted) -> NDArray[Any]:
        values = super().pixels(wanted)
        # Where neither has data is grey, since a white canvas would pass for no difference.
        colours = np.vstack((ONLY_COLOURS[:1], NO_DATA[:1], ONLY_COLOURS[1:]))
        rgba = np.asarray(colours[np.isnan(values) + only_in(values)])
        if min(values.shape) > 1:  # in 3-D the grey would hide all that lies within it
            rgba[np.isnan(values) & (only_in(values) == 0)] = 0
        # Hatching in the colormap's two ends would pass for the largest differences.
        rgba[np.isinf(values)] = _HATCHING[(values[np.isinf(values)] > 0).astype(np.intp)]
        return rgba


def brick_marks(is_stored: NDArray[np.bool_], faults: NDArray[np.integer]) -> NDArray[np.uint8]:
    is_odd = sum(np.indices(is_stored.shape, sparse=True)) % 2
    marks = np.where(is_stored, STORED + is_odd, ABSENT).astype(np.uint8)
    marks[*faults.T] = AT_FAULT
    return marks


def layer_data(loaded: LoadedField, sliders: Sliders | None) -> list[LayerData]:
    """Describe the layers that show a field's slices, as a napari reader does."""
    layers, contrasts, facts = [], loaded.contrasts, loaded.facts
    for channel, (contrast, colormap) in enumerate(zip(contrasts, facts.colormaps, strict=True)):
        pixels = FieldPixels(loaded, sliders, channel)
        name = loaded.title + (f" {facts.channel_names[channel]}" if len(contrasts) > 1 else "")
        settings = loaded.lazy_settings(colormap, contrast.limits)
        settings |= {"name": name, "scale": pixels.scale}
        if len(contrasts) > 1 and colormap and colormap.startswith("#"):
            settings["blending"] = "additive"  # coloured channels mix, as in a microscope's viewer
        if facts.times > 1:
            settings |= {key: (first, *settings[key]) for key, first in _TIME_AXIS.items()}
        data = levels(pixels, loaded.own_region, [own for _, own in facts.finer], facts.times)
        layers.append((data, settings, "image"))
    return layers
