"""A layer's name and colour bar on the canvas, small enough for a grid cell."""

from napari.layers import Image

_FONT_SIZE = 7


def add_caption(layer: Image) -> None:
    layer.name_overlay.update({"font_size": _FONT_SIZE, "visible": True})
    if not layer.rgb:
        style = {"size": (8, 70), "tick_length": 3, "font_size": _FONT_SIZE}
        layer.colorbar.update({**style, "position": "bottom_right", "visible": True})
