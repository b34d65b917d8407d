"""The colours that a layer gives to its values, for pictures that napari does not draw."""

from typing import Any

import numpy as np
from napari.layers import Image
from numpy.typing import NDArray


def colour_table(layer: Image) -> NDArray[np.uint8]:
    """Give `(256, 4)`: the colours from the lower contrast limit to the upper one."""
    colours = layer.colormap.map(np.linspace(0, 1, 256) ** layer.gamma)
    return np.asarray(np.round(colours * 255), np.uint8)


def coloured(values: NDArray[Any], limits: Any, table: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Give RGBA, transparent for NaN."""
    low, high = map(np.float32, limits)
    with np.errstate(all="ignore"):
        shades = ((values - low) * (255 / (high - low)) + np.float32(1.5)).clip(1, 256)
    words = np.append(np.uint32(0), table.view(np.uint32)).take(np.fmax(shades, 0).astype(np.intp))
    return np.asarray(words[..., None].view(np.uint8))
