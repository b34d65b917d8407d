"""`ViewerSignals`: napari's many events, gathered into the few signals that the plugin follows."""

from napari.components import ViewerModel
from napari.layers import Layer
from psygnal import Signal

from napari_brickpool.ui.scene.lazy_view import field_of
from napari_brickpool.ui.scene.source_layer import can_be_source

_LOOKS = (
    *("visible", "opacity", "blending", "colormap", "contrast_limits", "gamma"),
    *("interpolation2d", "rendering", "iso_threshold", "depiction", "features"),
)


class ViewerSignals:
    layers_changed = Signal()
    """Any layer, the user's own too, was added, removed or renamed."""
    slid, pointed, contrasted = Signal(), Signal(), Signal(object)
    """The position or the cursor has moved, or a layer's contrast was set."""

    looked, restyled = Signal(), Signal()
    """Another part of the volume has come into view, or a layer is drawn differently."""

    def __init__(self, viewer: ViewerModel) -> None:
        viewer.layers.events.inserted.connect(lambda event: self._watch_looks(event.value))
        for layer in viewer.layers:
            self._watch_looks(layer)
        for name in ("inserted", "removed", "renamed"):
            viewer.layers.events[name].connect(lambda event: self.layers_changed.emit())
        viewer.dims.events.point.connect(lambda event: self.slid.emit())
        viewer.cursor.events.position.connect(lambda event: self.pointed.emit())
        camera, dims = viewer.scene.camera.events, viewer.dims.events
        for event in (
            *(camera.zoom, camera.center, camera.orientation, viewer.canvas.events.size),
            *(camera.angles, camera.perspective),
            *(dims.point, dims.order, dims.ndisplay, dims.margin_left, dims.margin_right),
        ):
            event.connect(lambda event: self.looked.emit())
        viewer.events.theme.connect(lambda event: self.restyled.emit())

    def _watch_looks(self, layer: Layer) -> None:
        for name in filter(layer.events.emitters.__contains__, _LOOKS):
            layer.events[name].connect(lambda event: self.restyled.emit())
        if field_of(layer) is not None or can_be_source(layer):
            layer.events.contrast_limits.connect(lambda event: self.contrasted.emit(event.source))
