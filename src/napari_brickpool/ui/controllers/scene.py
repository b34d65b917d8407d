"""The loaded fields of one viewer. It outlives the dock, and frees a pool with its last layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer
from qtpy.QtCore import QTimer

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Shape, other_axes, triple
from napari_brickpool.model.names import MASKED
from napari_brickpool.model.picture import Colouring
from napari_brickpool.model.units import Constants, Triple
from napari_brickpool.ui.controllers.masking import normals_and_masks
from napari_brickpool.ui.controllers.previewer import Previewer
from napari_brickpool.ui.controllers.redrawing import Redrawing
from napari_brickpool.ui.controllers.viewport import Viewport
from napari_brickpool.ui.layers.canvas_labels import CanvasLabels
from napari_brickpool.ui.layers.extras import Extra, ExtraLayers
from napari_brickpool.ui.layers.grid import Grid
from napari_brickpool.ui.layers.lazy_view import PixelSource, field_of, source_of
from napari_brickpool.ui.layers.overlays import Overlays
from napari_brickpool.ui.layers.previews import PreviewLayers
from napari_brickpool.ui.layers.projections import ProjectionLayers
from napari_brickpool.ui.listeners import Listeners
from napari_brickpool.ui.napari_internals import flush_in_own_context, lay_out_before_drawing

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField
    from napari_brickpool.ui.layers.field_pixels import FieldPixels

_CLICK_PIXELS = 3
_SCENES: "WeakValueDictionary[int, Scene]" = WeakValueDictionary()


def scene_of(viewer: ViewerModel) -> "Scene":
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari's proxy would wrap our objects too
    return _SCENES.get(id(viewer)) or _SCENES.setdefault(id(viewer), Scene(viewer))


class Scene:
    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer = viewer
        self.fields: list[LoadedField] = []
        self.grid = Grid(viewer)
        self.previews = PreviewLayers(viewer, self.grid)
        self.changed: Listeners[[]] = Listeners()
        """Called when fields, previews or problems change, or the view turns."""
        self.slid: Listeners[[]] = Listeners()
        self.pointed: Listeners[[]] = Listeners()
        """Called when a slider has moved, and when the cursor has."""
        self.clicked: Listeners[[Triple]] = Listeners()
        """Called with the cursor's place, after a click on a slice that was no drag."""
        self.contrasted: Listeners[[Image]] = Listeners()
        self.problems = ""
        """What went wrong while bricks were loading."""
        self.redrawing = Redrawing(self._open_layers, self._note_problems)
        self.labels = CanvasLabels(viewer)
        self._unlabelled: list[Image] = []
        self.is_editing = False
        self._last_axis = 0
        """Stands in while only 2-D layers are left."""
        self.colouring = Colouring.DIRECTION
        self.previewer, self.extras = Previewer(self), ExtraLayers(self)
        self.projections, self.overlays = ProjectionLayers(self), Overlays(self)
        self._is_masking = False
        flush_in_own_context(viewer)
        lay_out_before_drawing(viewer)
        # napari holds bound methods weakly. These closures make the viewer keep its scene.
        viewer.layers.events.removed.connect(lambda event: self._on_layer_removed(event.value))
        viewer.layers.events.inserted.connect(lambda event: self._on_layer_inserted(event.value))
        viewer.dims.events.point.connect(lambda event: self.slid())
        viewer.cursor.events.position.connect(lambda event: self.pointed())
        viewer.dims.events.order.connect(lambda event: self._on_turned())
        viewer.mouse_drag_callbacks.append(self._on_press)

    @property
    def axis(self) -> int:
        """The one of z, y and x that the viewer looks along."""
        dims = self.viewer.dims
        ours = [axis - (dims.ndim - 3) for axis in dims.order if axis >= dims.ndim - 3]
        return int(ours[0]) if len(ours) == 3 else self._last_axis

    @property
    def busy(self) -> bool:
        return any(p.busy for p in (self.previewer, self.extras, self.overlays, self.redrawing))

    @property
    def main_fields(self) -> tuple["LoadedField", ...]:
        """A CT is one of them only if it is alone."""
        return tuple(each for each in self.fields if not each.is_ct) or tuple(self.fields)

    @property
    def constants(self) -> Constants:
        """Of positions in the fields' frame."""
        own = (each.field.constants.of_frame(each.placement.ratio) for each in self.main_fields)
        return reduce(Constants.backed_by, own, Constants())

    @property
    def other_layers(self) -> list[Layer]:
        """The user's own."""
        ours = [*self.previews.layers, *self.extras.layers.values(), *self.extras.volumes]
        ours += self.overlays.layers
        return [each for each in self.viewer.layers if not field_of(each) and each not in ours]

    @property
    def viewport(self) -> Viewport | None:
        if not self.fields or self.viewer.dims.ndim < 3:
            return None
        return Viewport(self.viewer, self.fields[0].world, self.axis)

    @property
    def position(self) -> Shape | None:
        """Where the sliders stand, in the voxels of the fields' frame."""
        return None if (view := self.viewport) is None else triple(np.round(view.sliders))

    def layers_of(self, loaded: "LoadedField") -> list[Image]:
        """Those that show its slices."""
        own = self._open_layers()
        return [layer for layer, pixels in own if pixels.loaded is loaded and pixels.shows_values]

    def watch_view(self, method: Callable[[], None]) -> None:
        """Call it whenever another part of the volume comes into view. It is held weakly."""
        camera, dims = self.viewer.scene.camera.events, self.viewer.dims.events
        moves = camera.zoom, camera.center, dims.point, dims.order, dims.ndisplay
        for event in (*moves, self.viewer.canvas.events.size):
            event.connect(method)

    def look_along(self, axis: int) -> None:
        if (extra := self.viewer.dims.ndim - 3) < 0:
            self._last_axis = axis
            self.announce()
        elif axis != self.axis:
            ours = (extra + each for each in (axis, *other_axes(axis)))
            self.viewer.dims.order = (*range(extra), *ours)

    def held_bytes(self) -> dict[str, int]:
        pools = [loaded.field.pool for loaded in self.fields]
        return {str(pools[0].device): sum(pool.nbytes for pool in pools)} if pools else {}

    def show(self, fields: list["LoadedField"], position: Shape) -> None:
        """A CT goes under the others, which are then overlaid."""
        from napari_brickpool.ui.layers.field_pixels import layer_data  # it imports torch

        viewer = self.viewer
        is_alone = not viewer.layers
        with self.editing():
            self.fields += fields
            with suppress(BrickpoolError):  # the switch then shows that there is no mask
                for loaded, mask in normals_and_masks(fields, self._is_masking).items():
                    loaded.mask = mask
            layers = []
            for loaded in sorted(fields, key=lambda each: not each.is_ct):
                loaded.slider_position, loaded.colouring = self._slider_position, self.colouring
                for (data, settings, _), contrast in zip(
                    layer_data(loaded), loaded.contrasts, strict=True
                ):
                    layer = viewer.add_image(data, **settings)
                    layer.contrast_limits_range = contrast.extremes
                    layer.contrast_limits = contrast.limits
                    layers.append(layer)
            viewer.dims.set_point(range(viewer.dims.ndim)[-3:], fields[0].world.position(position))
            self.labels.show_for(fields[0])
            self.overlays.place()
            self.extras.keep_on_top()
            if is_alone:
                viewer.dims.axis_labels = tuple(AXES)
                if not any(loaded.is_ct for loaded in fields):
                    self.grid.take_over()
                    self.grid.arrange()
                viewer.fit_to_view()
            if viewer.canvas.grid.enabled:
                self._unlabelled = layers
            else:
                for layer in layers:
                    self.grid.dress(layer, covers_another=layer is not layers[0] or not is_alone)
            self.overlays.bring_back()
        for layer, pixels in self._open_layers():
            pixels.loaded.is_in_place = True
            if pixels.awaited:
                pixels.awaited.clear()
                layer.refresh()
        self.redrawing.start()

    def label_layers(self) -> bool:
        """Add the deferred layer labels, and say whether there were any.

        Call it after the first draw, because rendering text is slow.
        """
        layers, self._unlabelled = self._unlabelled, []
        for layer in layers:
            if layer in self.viewer.layers:
                self.grid.label(layer)
        return bool(layers)

    def recolour(self, colouring: Colouring) -> None:
        self.colouring = colouring
        for loaded in self.fields:
            loaded.colouring = colouring
        for layer in self.viewer.layers:
            if (source := source_of(layer)) is not None and source.is_rgba:
                layer.refresh()
        self.announce()

    def mask_normals(self, is_on: bool) -> None:
        """Where the gradient magnitude is 0, as Lasagna and VC3D do."""
        for loaded, mask in normals_and_masks(self.fields, is_on).items():
            loaded.mask = mask
            for layer in self.layers_of(loaded):
                layer.name = layer.name.replace(MASKED, "") + MASKED * is_on
                layer.refresh()
        self._is_masking = is_on
        self.redrawing.start()
        self._after_removal()

    def unload(self) -> None:
        if not self.fields:
            return
        with self.editing(), self.viewer.layers.batched_update():
            self.previews.clear()
            self.overlays.clear()
            self.extras.hide(*Extra)
            self.extras.show_volumes(None)
            for layer in [each for each in self.viewer.layers if field_of(each) in self.fields]:
                self.viewer.layers.remove(layer)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Change several layers, and only then close the pools that are left with none."""
        before = list(self.fields)
        self.is_editing = True
        try:
            yield
        finally:
            self.is_editing = False
            self._close_unused()
        if self.fields != before:
            self.announce()

    def _slider_position(self, source: PixelSource) -> Sequence[float]:
        """In the data coordinates of the layer that shows `source`, however it has been moved."""
        for layer in list(self.viewer.layers):
            # At level 0 the overview makes only the thumbnail, which is not worth the time.
            if source_of(layer) is source and layer.ndim == 3 and layer.data_level:
                return tuple(layer.world_to_data(self.viewer.dims.point))
        return ()

    def _open_layers(self) -> list[tuple[Image, "FieldPixels"]]:
        pairs: Any = ((layer, source_of(layer)) for layer in self.viewer.layers)
        return [(layer, s) for layer, s in pairs if field_of(layer) in self.fields]

    def _note_problems(self) -> None:
        self.labels.note_partial(not all(each.field.pool.resident for each in self.fields))
        problems = "\n".join(problem for loaded in self.fields for problem in loaded.problems)
        if problems != self.problems:
            self.problems = problems
            self.announce()

    def _close_unused(self) -> None:
        in_use = [*map(field_of, self.viewer.layers), *self.previews.fields]
        in_use += [loaded.mask for loaded in in_use if loaded is not None]
        for loaded in [each for each in self.fields if each not in in_use]:
            self.fields.remove(loaded)
            loaded.field.pool.close()
        self._note_problems()
        if not self.fields:
            self.grid.hand_back()
            self.labels.show_for(None)

    def _on_layer_inserted(self, layer: Layer) -> None:
        if field_of(layer) is not None:
            take_over = self.previewer.take_over_projection
            layer.events.projection_mode.connect(lambda event: take_over(event.source))
            layer.events.contrast_limits.connect(lambda event: self.contrasted(event.source))
        elif (
            isinstance(layer, Image) and layer.multiscale and isinstance(layer.data[0], np.ndarray)
        ):
            for _, pixels in self._open_layers():
                if pixels.has_projected(layer.data[0]):
                    self.projections.adopt(layer, pixels.loaded)

    def _on_layer_removed(self, layer: Layer) -> None:
        if not self.is_editing:
            self.previews.dismiss(layer)
            # Not at once: commands such as Split RGB remove a layer before they add its heirs.
            QTimer.singleShot(0, self._after_removal)

    def _after_removal(self) -> None:
        self._close_unused()
        self.announce()

    def _on_press(self, viewer: object, event: Any) -> Iterator[None]:
        pressed_at = np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        view = self.viewport
        if view and view.is_flat and np.abs(event.pos - pressed_at).max() <= _CLICK_PIXELS:
            self.clicked(view.cursor)

    def _on_turned(self) -> None:
        if not self.is_editing:
            self.previews.orient()
            self.announce()

    def announce(self) -> None:
        self._last_axis = self.axis
        if not self.fields:
            self.overlays.clear()
        self.extras.follow_scene()
        self.projections.follow_scene()
        self.previewer.follow_scene()
        self.changed()
