"""`Scene`: the loaded fields of one viewer. It frees a field with its last layer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer
from numpy.typing import NDArray
from psygnal import Signal
from qtpy.QtCore import QObject

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Region, Shape, other_axes, triple
from napari_brickpool.engine.protocol import Engine
from napari_brickpool.model.names import MASKED
from napari_brickpool.model.positions import FIT_VOXELS, Frame, chosen_frame
from napari_brickpool.model.queries import FieldId, Query
from napari_brickpool.model.units import Constants
from napari_brickpool.model.workspace import Data, Workspace
from napari_brickpool.model.world import chosen_world
from napari_brickpool.ui.jobs import Answer, Delay, Job, Work
from napari_brickpool.ui.napari_internals import (
    flush_in_own_context,
    is_closed,
)
from napari_brickpool.ui.scene.canvas import CanvasLabels
from napari_brickpool.ui.scene.field_pixels import FieldPixels, layer_data
from napari_brickpool.ui.scene.grid import Grid, Role
from napari_brickpool.ui.scene.lazy_view import PixelSource, field_of, source_of
from napari_brickpool.ui.scene.loaded_field import (
    LoadedField,
    frame_constants,
    main_fields,
    masks_of,
)
from napari_brickpool.ui.scene.source_layer import world_of
from napari_brickpool.ui.scene.viewer_signals import ViewerSignals
from napari_brickpool.ui.scene.viewport import Viewport

NO_FIELD = "No field is loaded. Load one in the Brick pool dock."


class Scene(ViewerSignals):
    """It knows none of the controllers. They follow its signals, and register their layers."""

    fields_changed = Signal()
    """Fields, their units or their masks have changed, a layer is gone, or the view has turned."""
    changed = Signal()
    """It follows `fields_changed` once the controllers have caught up, and any new problem."""
    shown, unloading, moved = Signal(), Signal(), Signal()
    """Fields have appeared, are about to go, or need their layers placed in new units."""
    reloaded = Signal()
    """The fields have other voxels, as for another time point."""

    def __init__(self, viewer: ViewerModel, local: Engine, workspace: Workspace) -> None:
        self.viewer, self.local, self.workspace = viewer, local, workspace
        self.fields: list[LoadedField] = []
        self.roles: WeakKeyDictionary[Layer, Role] = WeakKeyDictionary()
        self.grid, self.labels = Grid(viewer, self.roles), CanvasLabels(viewer)
        self.problems: dict[str, str] = {}
        self.remarks: WeakKeyDictionary[Layer, str] = WeakKeyDictionary()
        """What a layer's caption says about its 3-D picture."""
        self.is_editing = False
        self._activities: WeakSet[Job | Delay] = WeakSet()
        self._choices: dict[LoadedField, int] = {}
        self._is_in_place = True
        self._last_axis = 0
        """It stands in for the viewer's axis while only 2-D layers are left."""
        self._tidying = self.delay(self._after_removal, 0)
        flush_in_own_context(viewer)
        viewer.layers.events.removed.connect(self._on_layer_removed)
        viewer.dims.events.order.connect(self._on_turned)
        super().__init__(viewer)  # only now, so that the scene hears of a change before the others
        workspace.events.display.connect(self._follow_display, max_args=0)

    @property
    def engine(self) -> Engine:
        """The one that holds the fields. It is the `local` one while there are none."""
        return self.fields[0].engine if self.fields else self.local

    @property
    def axis(self) -> int:
        """The one of z, y and x that the viewer looks along."""
        dims = self.viewer.dims
        ours = [axis - (dims.ndim - 3) for axis in dims.order if axis >= dims.ndim - 3]
        return int(ours[0]) if len(ours) == 3 else self._last_axis

    @property
    def busy(self) -> bool:
        return any(each.busy for each in self._activities)

    @property
    def main_fields(self) -> tuple[LoadedField, ...]:
        return main_fields(self.fields)

    @property
    def source_ids(self) -> tuple[FieldId, ...]:
        """Those of the fields that were loaded, and not computed from others."""
        return tuple(each.id for each in self.fields if not each.operands)

    @property
    def constants(self) -> Constants:
        return frame_constants(self.fields)

    @property
    def axis_names(self) -> str:
        return self.fields[0].facts.axis_names if self.fields else AXES

    @property
    def source_layer(self) -> Image | None:
        """The user's layer from which the field was loaded, while it is in the viewer."""
        layer = self.fields[0].layer if self.fields else None
        return layer if layer in self.viewer.layers else None

    @property
    def other_layers(self) -> list[Layer]:
        """The user's own."""
        return [
            each for each in self.viewer.layers if not field_of(each) and each not in self.roles
        ]

    @property
    def region(self) -> Region:
        """The part of the loaded region that all tools work on, in the voxels of the frame."""
        if not self.fields:
            raise BrickpoolError(NO_FIELD)
        loaded, ranges = self.fields[0].region, self.workspace.region
        return (ranges and loaded.meet(Region(*map(triple, zip(*ranges, strict=True))))) or loaded

    @property
    def frame(self) -> Frame:
        """What positions are shown and typed in."""
        return chosen_frame(self.constants, self.workspace.display.frame)

    @property
    def fit_frame(self) -> Frame:
        """What files for VC3D and the fitter count in. It is pool voxels if that is not known."""
        return chosen_frame(self.constants, FIT_VOXELS)

    @property
    def is_losing_layers(self) -> bool:
        """Whether layers were removed a moment ago, and the fields have not caught up."""
        return self._tidying.busy

    @property
    def lazy_layers(self) -> list[tuple[Image, FieldPixels]]:
        layers = (layer for layer in self.viewer.layers if field_of(layer) in self.fields)
        return [(layer, source_of(layer)) for layer in layers]

    @property
    def viewport(self) -> Viewport | None:
        if not self.fields or self.viewer.dims.ndim < 3:
            return None
        return Viewport(self.viewer, self.fields[0].world, self.axis)

    @property
    def position(self) -> Shape | None:
        """Where the sliders stand, in the voxels of the fields' frame."""
        return None if (view := self.viewport) is None else triple(np.round(view.sliders))

    def job(self, on_problem: Callable[[str], object], owner: QObject | None = None) -> Job:
        """Make a job that counts towards `busy`. `delay` does the same for a delay."""
        self._activities.add(job := Job(on_problem, owner))
        return job

    def delay(self, callback: Callable[[], object], ms: int, owner: QObject | None = None) -> Delay:
        self._activities.add(delay := Delay(callback, ms, owner))
        return delay

    def work(self, query: Query[Answer]) -> Work[Answer]:
        return partial(self.engine.run, query)

    def report(self, origin: str, problem: str) -> None:
        if self.problems.get(origin, "") != problem:
            self.problems[origin] = problem
            self.changed.emit()

    def remark(self, remarks: Mapping[Layer, str]) -> None:
        if dict(self.remarks) != remarks:
            self.remarks = WeakKeyDictionary(remarks)
            self.grid.changed.emit()

    def named(self, name: str) -> LoadedField:
        """Give the field of that name, or else the first scalar field, or else the first."""
        if not self.fields:
            raise BrickpoolError(NO_FIELD)
        return min(self.fields, key=lambda f: (f.name != name, f.is_directional or f.facts.is_ct))

    def layers_of(self, loaded: LoadedField) -> list[Image]:
        """List the layers that show a field's slices."""
        if loaded.layer is not None:
            return [loaded.layer] if loaded.layer in self.viewer.layers else []
        return [
            layer for layer, own in self.lazy_layers if own.loaded is loaded and own.shows_values
        ]

    def voxels_of(self, layer: Layer, points: Any) -> NDArray[np.float64]:
        """Turn `(N, ndim)` points of a layer, however it was moved, into voxels of the frame."""
        corners = np.vstack((np.zeros(layer.ndim), np.eye(layer.ndim)))
        origin, *ends = (np.array(layer.data_to_world(corner))[-3:] for corner in corners)
        placed, world = points @ np.subtract(ends, origin) + origin, self.fields[0].world
        return np.asarray(((placed - world.position()) / world.scale()).round(6))

    def look_along(self, axis: int) -> None:
        if (extra := self.viewer.dims.ndim - 3) < 0:
            self._last_axis = axis
            self.announce()
        elif axis != self.axis:
            ours = (extra + each for each in (axis, *other_axes(axis)))
            self.viewer.dims.order = (*range(extra), *ours)

    def show(self, fields: Sequence[LoadedField], data: Data) -> None:
        """Add the layers of the fields that `data` ticks. A CT goes under the others.

        A field whose source is a layer gets none, and leaves the view as it is.
        """
        viewer, layers = self.viewer, []
        is_alone = all(self.roles.get(each, Role()).is_apart for each in viewer.layers)
        ticked = (index for index, each in enumerate(data.fields) if each.is_ticked)
        with self.editing():
            self.fields, self._choices = list(fields), dict(zip(fields, ticked, strict=True))
            for loaded, index in self._choices.items():
                loaded.run = data.fields[index].run
            names = {index: loaded.name for loaded, index in self._choices.items()}
            named = (replace(each, name=names.get(n, "")) for n, each in enumerate(data.fields))
            self.workspace.data = replace(data, fields=tuple(named), t=fields[0].facts.t)
            self._is_in_place, self.grid.is_active = False, True
            self.calibrate()
            self._follow_display()
            ours = [each for each in fields if each.layer is None]
            for loaded in sorted(ours, key=lambda each: not each.facts.is_ct):
                layers += self._add_layers(loaded)
            if ours:
                start, t = fields[0].world.position(fields[0].facts.position), fields[0].facts.t
                start = [t or 0] * (fields[0].facts.times > 1) + start
                viewer.dims.set_point(range(viewer.dims.ndim)[-len(start) :], start)
            self.labels.show_for(fields[0])
            if is_alone:
                viewer.dims.axis_labels = tuple(f"t{self.axis_names}"[-viewer.dims.ndim :])
                if not any(loaded.facts.is_ct for loaded in fields):
                    self.grid.take_over()
                self.grid.fit()
            for layer in layers:
                self.grid.dress(layer, covers_another=layer is not layers[0] or not is_alone)
            self._is_in_place = True
            self.shown.emit()

    def add(self, loaded: LoadedField) -> list[Image]:
        """Show one more field, which was computed from the others."""
        with self.editing():
            self.fields.append(loaded)
            self.calibrate()
            for layer in (layers := self._add_layers(loaded)):
                self.grid.dress(layer, covers_another=False)
        return layers

    def remove(self, loaded: LoadedField) -> None:
        with self.editing():
            for layer in [each for each in self.viewer.layers if self._owner(each) is loaded]:
                self.viewer.layers.remove(layer)

    def _add_layers(self, loaded: LoadedField) -> list[Image]:
        layers = []
        for pixels, settings, _ in layer_data(loaded, self.sliders_in):
            layers.append(layer := self.viewer.add_image(pixels, **settings))
            contrast = loaded.contrasts[source_of(layer).channel]
            layer.contrast_limits_range = contrast.extremes
            layer.contrast_limits, layer.rendering = contrast.limits, "iso"
            layer.iso_threshold = loaded.usual_thresholds[source_of(layer).channel]
            self.roles[layer] = Role(source_of(layer).key)
        return layers

    def _owner(self, layer: Layer) -> Any:
        return field_of(layer) or self.roles.get(layer, Role()).keeps

    def note_reload(self, t: int | None) -> None:
        for loaded in self.fields:
            loaded.revision += 1
        self.workspace.edit("data", t=t)
        self.reloaded.emit()
        self.announce()

    def calibrate(self) -> None:
        """Give the fields the workspace's units. `Recalibrator` also moves what is on screen."""
        units = self.workspace.data.units
        for loaded in self.fields:
            loaded.calibrate(units.constants)
        for loaded in self.fields:
            if (layer := (*loaded.operands, loaded)[0].layer) is None:
                loaded.world = chosen_world(self.constants, units.positions_in)
            else:
                loaded.world = world_of(layer)

    def place_layers(self) -> None:
        """Move the layers that show slices to where their fields now lie."""
        for layer, pixels in self.lazy_layers:
            move(layer, pixels.loaded.world.layer_units, pixels.scale, pixels.loaded.translate)

    def unload(self) -> None:
        if self.fields:
            with self.editing(), self.viewer.layers.batched_update():
                self.unloading.emit()
                for loaded in self.fields:
                    loaded.layer = None
                for layer, _ in self.lazy_layers:
                    self.viewer.layers.remove(layer)

    def restack(self) -> None:
        """Keep overlays on top of the other layers."""
        layers = self.viewer.layers
        overlays = [each for each in layers if self.roles.get(each, Role()).is_overlay]
        if overlays and set(overlays) != set(layers[-len(overlays) :]):
            for layer in overlays:
                layers.move(layers.index(layer), len(layers))

    def sliders_in(self, source: PixelSource) -> Sequence[float] | None:
        """Say where the sliders stand in the data of a source's layer, however that was moved."""
        for layer in list(self.viewer.layers) if self._is_in_place else ():
            # At level 0 the overview makes only the thumbnail, which is not worth the time.
            if source_of(layer) is source and layer.ndim >= 3 and layer.data_level:
                return tuple(layer.world_to_data(self.viewer.dims.point))[-3:]
        return () if self._is_in_place else None

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Change several layers, and only then close the fields that are left with none."""
        before, was_editing, self.is_editing = list(self.fields), self.is_editing, True
        try:
            yield
        finally:
            if not was_editing:
                self.is_editing = False
                self._close_unused()
        if self.fields != before:
            self.announce()

    def announce(self) -> None:
        self._last_axis = self.axis
        self.fields_changed.emit()
        self.restack()
        self.grid.arrange()
        self.changed.emit()

    def _follow_display(self) -> None:
        display, masks = self.workspace.display, {}
        with suppress(BrickpoolError):  # the switch then shows that there is no mask
            masks = masks_of(self.fields) if display.masks_normals else {}
        wanted = {each: (display.colouring, masks.get(each)) for each in self.fields}
        if changed := [each for each in wanted if (each.colouring, each.mask) != wanted[each]]:
            for loaded in changed:
                loaded.colouring, loaded.mask = wanted[loaded]
                for layer in self.layers_of(loaded) if loaded.is_directional else ():
                    layer.name = layer.name.replace(MASKED, "") + MASKED * bool(loaded.mask)
                    layer.refresh()
            if not self.is_editing:
                self._after_removal()

    def _close_unused(self) -> None:
        layers = self.viewer.layers
        in_use = list(map(self._owner, layers))
        in_use += [loaded for loaded in self.fields if loaded.layer in layers]
        in_use += [each for loaded in in_use if loaded is not None for each in loaded.operands]
        in_use += [loaded.mask for loaded in in_use if loaded is not None]
        if not (unused := [each for each in self.fields if each not in in_use]):
            return
        self.engine.close(*(each.id for each in unused))
        self.fields = [each for each in self.fields if each in in_use]
        data = self.workspace.data
        if not self.fields:
            self.workspace.data, self.grid.is_active = Data(), False
            if not is_closed(self.viewer):
                self.grid.hand_back()
                self.labels.show_for(None)
        elif any(each.facts.shape == data.shape for each in self.fields):  # the frame then stays
            kept = list(map(self._choices.get, self.fields))
            fields = (replace(each, is_ticked=n in kept) for n, each in enumerate(data.fields))
            self.workspace.edit("data", fields=tuple(fields))

    def _on_layer_removed(self) -> None:
        if not self.is_editing:
            # Not at once, because Split RGB removes a layer before it adds the new ones.
            self._tidying.start()

    def _after_removal(self) -> None:
        self._close_unused()
        self.announce()

    def _on_turned(self) -> None:
        """napari also turns the view as it removes the last 3-D layer, which is announced later."""
        if not self.is_editing and (self.viewer.dims.ndim >= 3 or not self.fields):
            self.announce()


def move(layer: Layer, units: Sequence[str], scale: Any, translate: Any) -> None:
    """Give a layer's last axes a new place in the viewer. Any axes before them keep theirs."""
    kept = slice(layer.ndim - len(scale))
    # Units go first: napari keeps the inverse transform, with the old ones, until a scale is set.
    layer.units = (*layer.units[kept], *units[-len(scale) :])
    layer.scale, layer.translate = (
        (*layer.scale[kept], *scale),
        (*layer.translate[kept], *translate),
    )
