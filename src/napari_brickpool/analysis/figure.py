"""Pictures as one PNG, voxel for voxel, with all that a stranger needs to read them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_brickpool.analysis import figure_captions as captions
from napari_brickpool.analysis import figure_keys as keys
from napari_brickpool.analysis.annotations import Annotations, Marks
from napari_brickpool.analysis.figure_layout import Block, below, beside
from napari_brickpool.analysis.figure_marks import marked, reach
from napari_brickpool.analysis.figure_text import text
from napari_brickpool.analysis.sharing import without_folders
from napari_brickpool.core.region import Region, other_axes
from napari_brickpool.model.comparison import ONLY_A, ONLY_B, ONLY_COLOURS, only_in
from napari_brickpool.model.results import NO_DATA, Colouring, Picture, colours_of

_SQUARE = 4
_LEAST_EM, _EMS_ACROSS = 14, 48
_LEAST_CAPTION, _LEAST_HEADING = 16, 28
_GREY = (70, 70, 70, 255)
_LONGEST_ROW = 4


def draw_figure(
    pictures: Sequence[Picture], notes: Annotations
) -> tuple[Image.Image, list[tuple[int, int]]]:
    """Draw the figure, and give the row and column at which each picture begins."""
    images = [_magnified(picture, notes) for picture in pictures]
    side = math.sqrt(sum(image.width * image.height for image in images))
    em = max(_LEAST_EM, round(side / _EMS_ACROSS))
    names = list(dict.fromkeys(captions.dataset_name(picture.record) for picture in pictures))
    groups: dict[object, list[tuple[Picture, Block]]] = {}
    for picture, image in zip(pictures, images, strict=True):
        panel = _panel(picture, image, notes, em, is_named=len(names) > 1)
        key = captions.subject(picture), captions.unit_of(picture), picture.contrast.limits
        groups.setdefault(key, []).append((picture, panel))
    body = _grid([_group(group, notes, em) for group in groups.values()], len(pictures), em)
    heading = _heading("; ".join(names), notes, max(body.width, _LEAST_HEADING * em), em)
    content = below((heading, body, _swatches(pictures, em)), em)
    page = Block(content.width + 2 * em, content.height + 2 * em).plus(content, em, em)
    corners = {id(part.image): (part.y, part.x) for part in page.parts}
    return page.drawn(), [corners[id(image)] for image in images]


def _times(picture: Picture, notes: Annotations) -> NDArray[np.intp]:
    """Give the pixels to a voxel, down and across."""
    view = captions.view_of(picture.record)
    return np.delete(notes.magnification, view[1] if view else 0)


def _magnified(picture: Picture, notes: Annotations) -> Image.Image:
    down, across = _times(picture, notes)
    return Image.fromarray(_rgba(picture).repeat(down, 0).repeat(across, 1))


def _heading(name: str, notes: Annotations, width: int, em: int) -> Block:
    title = without_folders(notes.title).strip() or name
    lines = "" if name in title else name, notes.position_text
    large = text(title, round(1.25 * em), width, is_bold=True)
    return below((large, *(text(line, em, width) for line in lines)), 0)


def _grid(groups: list[Block], pictures: int, em: int) -> Block:
    """Up to three pictures make a row. An even count of columns keeps pairs together."""
    columns = 2 * math.ceil(math.sqrt(pictures) / 2) if pictures == len(groups) else 1
    columns = len(groups) if pictures < 4 else columns
    widths = [max(group.width for group in groups[n::columns]) for n in range(columns)]
    cells = [replace(group, width=widths[n % columns]) for n, group in enumerate(groups)]
    rows = (beside(cells[n : n + columns], 2 * em) for n in range(0, len(cells), columns))
    return below(rows, 3 * em // 2)


def _group(members: list[tuple[Picture, Block]], notes: Annotations, em: int) -> Block:
    """Put the panels that show the same thing under one title, and beside one key."""
    first, key = members[0][0], Block()
    if first.colormap is not None:
        rows = max(len(picture.pixels) * _times(picture, notes)[0] for picture, _ in members)
        key = keys.colour_bar(first, captions.unit_of(first), rows, em)
    elif "colouring" in first.record:
        key = keys.direction_key(Colouring(first.record["colouring"]), em)
    panels, gap = [panel for _, panel in members], 3 * em // 2
    across = len(panels) if len(panels) <= _LONGEST_ROW else math.ceil(math.sqrt(len(panels)))
    lines = [beside(panels[n : n + across], gap) for n in range(0, len(panels), across)]
    row = beside((below(lines, gap, lines[0]), key), em)
    return below((text(captions.subject(first), em, row.width, is_bold=True), row), 0, row)


def _panel(
    picture: Picture, image: Image.Image, notes: Annotations, em: int, *, is_named: bool
) -> Block:
    record, block, times = picture.record, Block.of(image).framed(), _times(picture, notes)
    lines = [captions.dataset_name(record) * is_named, *captions.place(record)]
    if view := captions.view_of(record):
        marks, pixels, crosshair = notes.marks, np.empty((0, 2), np.intp), None
        if marks is not None:
            shown = np.flatnonzero(_is_inside(marks.zyx, view[0]).all(1))
            labels = [marks.labels[index] for index in shown]
            marks = Marks(marks.zyx[shown], labels, marks.colours[shown])
            pixels = _pixels(marks.zyx, *view, times)
        if notes.position is not None:
            is_inside = _is_inside(point := np.array(notes.position), view[0])
            if np.delete(is_inside, view[1]).all():
                crosshair = tuple(_pixels(point, *view, times).tolist())
            if not is_inside.all():
                lines.append(
                    f"The position lies outside this {'range' if crosshair else 'picture'}."
                )
        block = marked(block, marks, pixels, crosshair, em)
    width = max(image.width, _LEAST_CAPTION * em)
    caption = below((text(line, em, width, colour=_GREY, most_lines=4) for line in lines), 0)
    scale = Block()
    if size := captions.pixel_size(record):
        down, across, unit = size
        sides = down and down / int(times[0]), across / int(times[1])
        scale = keys.scale_bars(image.size[::-1], *sides, unit, em)
    return below((caption, block, scale), reach(em), block)


def _is_inside(zyx: NDArray[np.float64], region: Region) -> NDArray[np.bool_]:
    """Say for each coordinate whether it lies within half a voxel of the region's voxels."""
    return np.asarray((zyx + 0.5 >= region.start) & (zyx + 0.5 <= region.stop))


def _pixels(
    zyx: NDArray[np.float64], region: Region, axis: int, times: NDArray[np.intp]
) -> NDArray[np.intp]:
    voxels = np.minimum(np.floor(zyx + 0.5) - region.start, np.subtract(region.shape, 1))
    return np.asarray(voxels[..., other_axes(axis)] * times + times // 2, np.intp)


def _swatches(pictures: Sequence[Picture], em: int) -> Block:
    """Name the colours that stand for no value, as far as the pictures have them."""
    found = {kind for each in pictures for kind in np.unique(_gaps(each)[1]).tolist()}
    named = {
        ONLY_A: (ONLY_COLOURS[ONLY_A], "only in a"),
        ONLY_B: (ONLY_COLOURS[ONLY_B], "only in b"),
        0: (_chessboard(*np.indices((em, em))), "no data"),
    }
    return beside((keys.swatch(*named[kind], em) for kind in named if kind in found), 3 * em // 2)


def _gaps(picture: Picture) -> tuple[NDArray[np.bool_], NDArray[np.uint8]]:
    """Say which pixels have no value, and for each of them which run alone has data, if any."""
    if picture.colormap is None:
        is_gap = picture.pixels[..., 3] == 0
        return is_gap, np.zeros(np.count_nonzero(is_gap), np.uint8)
    return (is_gap := np.isnan(picture.pixels)), only_in(picture.pixels[is_gap])


def _chessboard(rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.uint8]:
    return np.asarray(NO_DATA[(rows // _SQUARE + columns // _SQUARE) % 2])


def _rgba(picture: Picture) -> NDArray[np.uint8]:
    if picture.colormap is None:
        rgba = picture.pixels.copy()
    else:
        shades = np.interp(picture.pixels, picture.contrast.limits, (0, 255)).round()
        rgba = colours_of(picture)[np.nan_to_num(shades).astype(np.uint8)]
    is_gap, only = _gaps(picture)
    rgba[is_gap] = np.where(only[:, None], ONLY_COLOURS[only], _chessboard(*np.nonzero(is_gap)))
    return rgba
