"""Draw marks and a crosshair over a picture, so that they show on any colours."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_brickpool.analysis.annotations import Marks
from napari_brickpool.analysis.figure_layout import INK, PAPER, Block, Colour, Part
from napari_brickpool.analysis.figure_text import text

_RADIUS, _STROKE = 0.42, 1 / 8
_GAP, _ARM = 0.45, 1.5
_LABEL_WIDTH, _LABEL_LINES = 12, 3
_REPEAT = 6
"""A label is not repeated within so many ems."""
_PLATE = (0, 0, 0, 200)

Box = tuple[int, int, int, int]
"""Left, top, right and bottom. The last two are excluded."""


def reach(em: int) -> int:
    """Say how many pixels a ring extends from its centre, and so past a picture's edge."""
    return round((_RADIUS + _STROKE) * em) + 1


def marked(
    picture: Block,
    marks: Marks | None,
    pixels: NDArray[np.intp],
    crosshair: tuple[int, int] | None,
    em: int,
) -> Block:
    """Add the marks, which lie at the rows and columns `pixels`, and a crosshair at one pixel."""
    far, parts, taken = reach(em), list(picture.parts), []
    if crosshair and (pixels == crosshair).all(1).any():
        crosshair = None  # the ring shows the place, and the arms would leave its label no room
    if marks is not None:
        for (y, x), colour in zip(pixels.tolist(), marks.colours.tolist(), strict=True):
            parts.append(Part(x - far, y - far, _ring((*colour, 255), em)))
            taken.append((x - far, y - far, x + far + 1, y + far + 1))
    for (left, top, right, bottom), ink in _arms(crosshair, picture, em) if crosshair else ():
        parts.append(Part(left, top, Image.new("RGBA", (right - left, bottom - top), ink)))
        taken.append((left, top, right, bottom))
    if crosshair:
        taken.append(
            (crosshair[1] - far, crosshair[0] - far, crosshair[1] + far, crosshair[0] + far)
        )
    block = replace(picture, parts=tuple(parts))
    if marks is not None and any(marks.labels):
        for label, x, y in _placed(marks.labels, pixels, taken, picture, em):
            block = block.plus(label, x, y)
    return block


@lru_cache(maxsize=64)
def _ring(colour: Colour, em: int) -> Image.Image:
    """A dark ring gets a light edge, and a light one a dark edge."""
    steps = np.arange(-reach(em), reach(em) + 1)
    away = np.abs(np.hypot(steps[:, None], steps) - _RADIUS * em)
    ring = Image.new("RGBA", away.shape)
    edge = INK if np.dot(colour[:3], (0.3, 0.6, 0.1)) > 70 else PAPER
    for shade, half in ((edge, _STROKE * em + 0.3), (colour, _STROKE * em / 2)):
        layer = Image.new("RGBA", away.shape, shade)
        layer.putalpha(Image.fromarray(((half + 0.5 - away).clip(0, 1) * 255).astype(np.uint8)))
        ring.alpha_composite(layer)
    return ring


def _arms(pixel: tuple[int, int], picture: Block, em: int) -> Iterator[tuple[Box, Colour]]:
    """Give four white arms on black ones, cut off at the picture's edge."""
    (y, x), gap, edge = pixel, round(_GAP * em), max(em // 20, 1)
    arm = round(min(_ARM * em, max(picture.width, picture.height) / 8 + 3))
    end = gap + arm
    for colour, more in ((INK, edge), (PAPER, 0)):
        half = arm // 18 + more
        for first, last in ((-end - more, -gap + more), (gap - more, end + more)):
            for left, top, right, bottom in (
                (first, -half, last, half),
                (-half, first, half, last),
            ):
                left, right = max(x + left, 0), min(x + right + 1, picture.width)
                top, bottom = max(y + top, 0), min(y + bottom + 1, picture.height)
                if left < right and top < bottom:
                    yield (left, top, right, bottom), colour


def _placed(
    labels: list[str], pixels: NDArray[np.intp], taken: list[Box], picture: Block, em: int
) -> Iterator[tuple[Block, int, int]]:
    """Put each label next to its ring where it covers no ring and no label, or else drop it."""
    plate, far = cache(lambda words: _plate(words, em)), reach(em) + 1
    # Labels stay on a large picture. To the right of a small one they have room of their own.
    spare = (_LABEL_WIDTH + 2) * em if min(picture.width / 2, picture.height) < 8 * em else 0
    width, height = picture.width + spare, picture.height + spare // 3
    is_taken = np.zeros((height, width), bool)
    for left, top, right, bottom in taken:
        is_taken[max(top, 0) : bottom, max(left, 0) : right] = True
    shown: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for words, (y, x) in zip(labels, pixels.tolist(), strict=True):
        around = ((y, x + far), (y, x - far - 1), (y - far - 1, x), (y + far, x))
        sides = [0 <= r < height and 0 <= c < width and not is_taken[r, c] for r, c in around]
        if not words or not any(sides):
            continue
        if any(math.dist((y, x), other) < _REPEAT * em for other in shown[words]):
            continue
        wide, high = (label := plate(words)).width, label.height
        row = max(min(y - high // 2, picture.height - high), 0)
        column = max(min(x - wide // 2, picture.width - wide), 0)
        places = (x + far, row), (x - far - wide, row), (column, y - far - high), (column, y + far)
        for left, top in places:
            room = is_taken[top : top + high, left : left + wide]
            if min(left, top) >= 0 and room.shape == (high, wide) and not room.any():
                is_taken[max(top - 1, 0) : top + high + 1, max(left - 1, 0) : left + wide + 1] = (
                    True
                )
                shown[words].append((y, x))
                yield label, left, top
                break


def _plate(words: str, em: int) -> Block:
    label = text(words, round(0.9 * em), _LABEL_WIDTH * em, colour=PAPER, most_lines=_LABEL_LINES)
    return Block.filled(label.width + em // 4 * 2, label.height, _PLATE).plus(label, em // 4, 0)
