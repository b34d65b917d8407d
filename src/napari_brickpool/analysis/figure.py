"""Pictures as one PNG, pixel for pixel, each under its title and beside its colour bar."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from napari_brickpool.model.results import NO_DATA, Picture, colours_of

_PAPER, _INK = (255, 255, 255, 255), (0, 0, 0, 255)
_SQUARE = 4
_TICKS = 5
_LEAST_FONT, _LINES_DOWN = 12, 50


def draw_figure(pictures: Sequence[Picture]) -> tuple[Image.Image, list[tuple[int, int]]]:
    """Draw the figure, and give the row and column at which each picture begins."""
    height, width = pictures[0].pixels.shape[:2]
    size = max(_LEAST_FONT, max(height, width) // _LINES_DOWN)
    font = ImageFont.load_default(size)
    captions = [_caption(picture) for picture in pictures]
    longest = max(font.getlength(line) for caption in captions for line in caption)
    top, bar_height = 4 * size, max(height, 2 * size * _TICKS)
    cell = top + bar_height + size, max(width + 9 * size, math.ceil(longest) + 2 * size)
    columns = len(pictures) if len(pictures) < 4 else 2 * math.ceil(math.sqrt(len(pictures)) / 2)
    rows = math.ceil(len(pictures) / columns)
    figure = Image.new("RGBA", (cell[1] * columns, cell[0] * rows), _PAPER)
    pen, corners = ImageDraw.Draw(figure), []
    for index, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        y, x = index // columns * cell[0] + top, index % columns * cell[1] + size
        corners.append((y, x))
        pen.text((x, y - 3.5 * size), "\n".join(caption), _INK, font)
        figure.paste(Image.fromarray(_chequered(_rgba(picture))), (x, y))
        pen.rectangle((x - 1, y - 1, x + width, y + height), outline=_INK)
        if picture.colormap is not None:
            bar = Image.fromarray(colours_of(picture)[::-1, None])
            figure.paste(bar.resize((size, bar_height)), (x + width + size, y))
            for step, value in enumerate(np.linspace(*picture.contrast.limits[::-1], _TICKS)):
                place = x + width + 2 * size, y + step * (bar_height - 1) / (_TICKS - 1)
                pen.line((place, (place[0] + size / 3, place[1])), _INK)
                pen.text((place[0] + size / 2, place[1]), f"{value:.4g}", _INK, font, "lm")
    return figure, corners


def _caption(picture: Picture) -> tuple[str, str]:
    record, title = picture.record, picture.title
    if picture.colormap is not None and record["unit"] not in title:
        title += f" ({record['unit']})"
    if "brightest_index" in record:
        title += f", {record['axis']} = {record['brightest_index']}"
    kind = record["kind"].replace("_", " ") + (", masked" if "where" in record else "")
    if "section" in record:
        return title, f"{kind}; {record['section']}"
    ranges = zip("zyx", record["region"].split(","), strict=True)
    place = ", ".join(f"{name} {ends}" for name, ends in ranges)
    return title, f"{kind} along {record['axis']}; {place}"


def _chequered(rgba: NDArray[np.uint8]) -> NDArray[np.uint8]:
    rows, columns = np.arange(len(rgba))[:, None], np.arange(rgba.shape[1])
    board = NO_DATA[(rows // _SQUARE + columns // _SQUARE) % 2]
    return np.where(rgba[..., 3:] == 0, board, rgba)


def _rgba(picture: Picture) -> NDArray[np.uint8]:
    if picture.colormap is None:
        return picture.pixels
    shades = np.interp(picture.pixels, picture.contrast.limits, (0, 255)).round()
    rgba: NDArray[np.uint8] = colours_of(picture)[np.nan_to_num(shades).astype(np.uint8)]
    rgba[np.isnan(shades)] = 0
    return rgba
