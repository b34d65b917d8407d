"""Plain text as blocks of a figure: wrapped to a width, and in a font that has its letters."""

import math
import unicodedata
from bisect import bisect
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from napari_brickpool.analysis.figure_layout import INK, Block, Colour, below

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow's own font has no µ. These come with napari, and are read without importing it.
_FONTS = (
    ("vispy", "util/fonts/data/OpenSans-{weight}.ttf"),
    ("napari_resources", "resources/fonts/M_PLUS_1p/MPLUS1p-Regular.ttf"),
)
_NO_LETTER = "\uffff"
_LINE, _BASELINE = 1.35, 1.05
_MOST_LETTERS = 400


def text(
    words: str,
    size: int,
    width: float = math.inf,
    *,
    is_bold: bool = False,
    colour: Colour = INK,
    most_lines: int = 8,
) -> Block:
    """Set text. A letter that no font has is spelt as its code, and too long a text ends in "…"."""
    words = " ".join(unicodedata.normalize("NFC", words).split())
    font = max(_fonts(size, is_bold), key=lambda font: sum(_has(font, c) for c in set(words)))
    rest = "".join(c if _has(font, c) else ascii(c)[1:-1] for c in words)
    lines: list[str] = []
    while rest and len(lines) < most_lines:
        count = _fitting(rest, font, width)
        lines.append(rest[:count].rstrip())
        rest = rest[count:].lstrip()
    if rest:
        lines[-1] = lines[-1][: _fitting(lines[-1], font, width - size)].rstrip() + "…"
    return below((_line(line, font, size, colour) for line in lines), 0)


def _fitting(words: str, font: Font, width: float) -> int:
    """Count the letters of the first line. It ends at the most natural break near its end."""
    ends = range(1, min(len(words), _MOST_LETTERS) + 1)
    count = max(bisect(ends, width, key=lambda end: font.getlength(words[:end])), 1)
    if count == len(words) or words[count] == " ":
        return count
    for breaks, least in (([", "], count // 2), (" ", count // 3), (" /_-", 0)):
        if (last := max(words.rfind(each, 0, count) for each in breaks)) > least:
            return last + 1
    return count


def _line(words: str, font: Font, size: int, colour: Colour) -> Block:
    pen, baseline = ImageDraw.Draw(Image.new("L", (0, 0))), round(_BASELINE * size)
    left, top, right, bottom = map(math.ceil, pen.textbbox((0, baseline), words, font, "ls"))
    left, top = min(left, 0), min(top, 0)
    ink = Image.new("L", (right - left, max(round(_LINE * size), bottom) - top))
    ImageDraw.Draw(ink).text((-left, baseline - top), words, 255, font, "ls")
    image = Image.new("RGBA", ink.size, colour)
    image.putalpha(ink)
    return Block.of(image)


@lru_cache(maxsize=16)
def _fonts(size: int, is_bold: bool) -> list[Font]:
    files = [
        Path(spec.origin).parent / name.format(weight="Bold" if is_bold else "Regular")
        for package, name in _FONTS
        if (spec := find_spec(package)) and spec.origin
    ]
    found = [ImageFont.truetype(file, size) for file in files if file.is_file()]
    return [*found, ImageFont.load_default(size)]


@lru_cache(maxsize=4096)
def _has(font: Font, letter: str) -> bool:
    if not letter.isprintable():
        return False
    return letter.isascii() or bytes(font.getmask(letter)) != bytes(font.getmask(_NO_LETTER))
