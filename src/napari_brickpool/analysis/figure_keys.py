"""What lets a reader decode a figure: colour bars, scale bars and keys.

`em` is the size of the figure's text in pixels, and all else is measured by it.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_brickpool.analysis.figure_layout import Block, below, beside
from napari_brickpool.analysis.figure_text import text
from napari_brickpool.fields.normals import colour_key
from napari_brickpool.model.results import Colouring, Picture, colours_of
from napari_brickpool.model.ticks import round_ticks
from napari_brickpool.model.world import MICROMETRES

VOXELS = "voxels"
_BAR_HEIGHTS = 12, 24
_KEY_SIDE, _KEY_WIDTH = 5, 10


def colour_bar(picture: Picture, unit: str, beside_rows: int, em: int) -> Block:
    height, (low, high) = (
        int(np.clip(beside_rows / em, *_BAR_HEIGHTS) * em),
        picture.contrast.limits,
    )
    shades = np.linspace(255, 0, height).round().astype(np.uint8)
    bar = Block.of(Image.fromarray(colours_of(picture)[shades, None].repeat(em, 1))).framed()
    thickness = max(em // 14, 1)
    for value, label in round_ticks(low, high).items():
        row = round((high - value) / (high - low) * (height - 1))
        bar = bar.plus(Block.filled(em // 3, thickness), em + 1, row - thickness // 2)
        number = text(label, em)
        bar = bar.plus(number, em + 2 * em // 3, row - number.height // 2)
    if not (name := text(unit, em, height, most_lines=3)).parts:
        return bar
    upright = Block.of(name.drawn().rotate(90, expand=True))
    return bar.plus(upright, bar.width + em // 3, (height - upright.height) // 2)


def scale_bars(
    shape: Sequence[int], down: float | None, across: float, unit: str, em: int
) -> Block:
    """Give one bar if the pixels are square, and else one for each axis that is a length."""
    is_square = down is not None and math.isclose(down, across, rel_tol=0.005)
    thickness = max(em // 4, 3)
    bars: list[Block] = []
    for count, size, way in ((shape[1], across, "across"), (shape[0], down, "down")):
        if size is None or (is_square and bars):
            break
        most = max(count / 3, min(count, 4 * em)) if way == "across" else min(count, 4 * em)
        length = _round_below(most * size)
        sides = max(round(length / size), 1), thickness
        bar = Block.filled(*(sides if way == "across" else sides[::-1]))
        label = text(_length(length, unit) + ("" if is_square else f" {way}"), em)
        bars.append(beside((bar.centred(), label.centred()), em // 2))
    return below(bars, em // 3)


def _round_below(most: float) -> float:
    power = math.floor(math.log10(most))
    lengths = (float(f"{digit}e{each}") for each in (power, power - 1) for digit in (5, 2, 1))
    return next(length for length in lengths if length <= most)


def _length(length: float, unit: str) -> str:
    if unit == MICROMETRES and length >= 1000:
        length, unit = length / 1000, "mm"
    return f"{length:,g} {'voxel' if (length, unit) == (1, VOXELS) else unit}"


def direction_key(colouring: Colouring, em: int) -> Block:
    """Show each normal's colour on a disc, at its ny and nx."""
    disc = Image.fromarray(colour_key(colouring).numpy()).resize((_KEY_SIDE * em,) * 2)
    key = beside((Block.of(disc).centred(), text("+nx", em).centred()), em // 4)
    down = text("+ny", em)
    key = key.plus(down, (disc.width - down.width) // 2, disc.height)
    words = text(colouring.key, round(0.9 * em), _KEY_WIDTH * em)
    return below((key, words), em // 3)


def swatch(colours: NDArray[np.uint8], label: str, em: int) -> Block:
    """Name a colour, or a pattern of `(rows, columns, 4)`."""
    patch = Image.fromarray(np.broadcast_to(colours, (em, em, 4)).copy())
    return beside((Block.of(patch).framed().centred(), text(label, em).centred()), em // 2)
