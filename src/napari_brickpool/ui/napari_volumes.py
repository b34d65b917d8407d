"""Draw our own picture where napari would draw a layer's volume. This uses its private names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from numpy.typing import NDArray
from vispy.gloo import Texture2D
from vispy.scene.visuals import create_visual_node
from vispy.visuals import Visual

from napari_brickpool.model.casting import Camera

_NO_SURFACE = np.full((1, 1), 1e30, np.float32)
_CORNERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)], np.float32)

_VERTEX = """
attribute vec3 position;
attribute vec2 corner;
uniform vec3 forward;
varying vec2 pixel;
varying vec2 clip;
void main() {
    gl_Position = $transform(vec4(position, 1));
    vec4 behind = $transform(vec4(position + 1000.0 * forward, 1));
    pixel = corner;
    clip.x = gl_Position.z / gl_Position.w;
    clip.y = (behind.z / behind.w - clip.x) / 1000.0;
}
"""
_FRAGMENT = """
uniform sampler2D colours;
uniform sampler2D depths;
varying vec2 pixel;
varying vec2 clip;
void main() {
    gl_FragColor = texture2D(colours, pixel);
    if (gl_FragColor.a == 0.0) discard;
    float depth = clip.x + clip.y * texture2D(depths, pixel).r;
    gl_FragDepth = clamp(0.5 * depth + 0.5, 0.0, 0.999999);
}
"""


@dataclass(frozen=True, eq=False)
class Screen:
    """A picture, and the camera that saw it. That counts along the viewer's last three axes."""

    camera: Camera
    pixels: NDArray[np.uint8]
    depths: NDArray[np.float32] | None
    """With them, other layers that lie behind a surface are hidden."""


class _ScreenVisual(Visual):
    def __init__(self) -> None:
        self.shown: tuple[Screen, tuple[int, ...]] | None = None
        self._colours = Texture2D(np.zeros((1, 1, 4), np.uint8))
        self._depths = Texture2D(_NO_SURFACE, internalformat="r32f")
        super().__init__(_VERTEX, _FRAGMENT)
        program, self._draw_mode = self.shared_program, "triangle_strip"
        program["colours"], program["depths"] = self._colours, self._depths
        program["corner"] = np.ascontiguousarray(_CORNERS[:, ::-1])

    def show(self, screen: Screen, displayed: tuple[int, ...]) -> None:
        if self.shown != (screen, displayed):
            self.shown, camera, xyz = (screen, displayed), screen.camera, list(displayed[::-1])
            corners = camera.corner + (_CORNERS * camera.size - 0.5) @ camera.axes[:2]
            self.shared_program["position"] = np.ascontiguousarray(corners[:, xyz], np.float32)
            self.shared_program["forward"] = camera.axes[2, xyz]
            depths = _NO_SURFACE if screen.depths is None else np.fmin(screen.depths, _NO_SURFACE)
            self._depths.set_data(depths)
            self._colours.set_data(screen.pixels)

    def _prepare_transforms(self, view: Any) -> None:
        view.view_program.vert["transform"] = view.get_transform()

    def _prepare_draw(self, view: Any) -> None:
        pass


_ScreenNode = create_visual_node(_ScreenVisual)


class CastVolumes:
    """napari neither uploads nor draws the volume of a layer that `is_ours`."""

    def __init__(self, viewer: ViewerModel, is_ours: Callable[[Image], bool]) -> None:
        self._viewer, self._is_ours = viewer, is_ours
        self.screens: WeakKeyDictionary[Image, Screen] = WeakKeyDictionary()
        self._nodes: dict[Image, Any] = {}
        if (canvas := self._canvas) is not None:
            canvas._scene_canvas.events.draw.connect(self._follow, position="first")

    @property
    def _canvas(self) -> Any:
        window = getattr(getattr(self._viewer, "window", None), "_qt_window", None)
        return window and window._qt_viewer.canvas

    def redraw(self) -> None:
        if (canvas := self._canvas) is not None:
            canvas._scene_canvas.update()

    def _follow(self, event: object) -> None:
        """Before each draw, give our nodes the cell, the order and the blending of napari's."""
        visuals, dims = self._canvas.layer_to_visual, self._viewer.dims
        ours = [each for each in visuals if self._is_ours(each)]
        for layer in [each for each in self._nodes if each not in ours]:
            self._nodes.pop(layer).parent = None
            if layer in visuals:
                self._silence(visuals[layer], False)
                layer.refresh()
        for layer in ours:
            if (node := self._nodes.get(layer)) is None:
                node = self._nodes[layer] = _ScreenNode()
                self._silence(visuals[layer], True)
            screen, volume = self.screens.get(layer), visuals[layer].node
            wanted = {
                "parent": volume.parent,
                "order": volume.order,
                "opacity": layer.opacity,
                "visible": layer.visible and screen is not None,
            }
            for name, value in wanted.items():
                if getattr(node, name) != value:  # each change asks for another draw
                    setattr(node, name, value)
            # An image's usual blending writes no depth, and so would hide nothing behind it.
            depth = {"depth_test": layer.blending != "additive", "depth_func": "lequal"}
            node._vshare.gl_state = volume._vshare.gl_state | depth | {"cull_face": False}
            if screen is not None:
                node.show(screen, tuple(axis - dims.ndim for axis in dims.displayed))

    @staticmethod
    def _silence(visual: Any, is_silent: bool) -> None:
        """Uploads would pile up, since vispy sends them only when it draws."""
        for name in ("draw", "set_data"):
            vars(visual._layer_node._volume_node).pop(name, None)
            if is_silent:
                vars(visual._layer_node._volume_node)[name] = lambda *_, **__: None
