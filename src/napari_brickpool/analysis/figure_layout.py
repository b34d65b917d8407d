"""`Block`: a part of a figure. Blocks are put beside and below each other, so none overlap."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from PIL import Image

Colour = tuple[int, ...]
PAPER, INK = (255, 255, 255, 255), (0, 0, 0, 255)


class Part(NamedTuple):
    x: int
    y: int
    image: Image.Image


@dataclass(frozen=True)
class Block:
    width: int = 0
    height: int = 0
    parts: tuple[Part, ...] = ()
    level: int = 0
    """The row at which it is aligned with the blocks beside it."""

    @classmethod
    def of(cls, image: Image.Image) -> "Block":
        return cls(image.width, image.height, (Part(0, 0, image),))

    @classmethod
    def filled(cls, width: int, height: int, colour: Colour = INK) -> "Block":
        return cls.of(Image.new("RGBA", (width, height), colour))

    def plus(self, other: "Block", x: int, y: int) -> "Block":
        """Draw `other` on top, and grow to hold it. What lies left of or above 0 overhangs."""
        parts = (*self.parts, *(Part(x + p.x, y + p.y, p.image) for p in other.parts))
        width, height = max(self.width, x + other.width), max(self.height, y + other.height)
        return Block(width, height, parts, self.level)

    def centred(self) -> "Block":
        return replace(self, level=self.height // 2)

    def framed(self) -> "Block":
        """Draw a line around it, just outside."""
        frame = self
        for y in (-1, self.height):
            frame = frame.plus(Block.filled(self.width + 2, 1), -1, y)
        for x in (-1, self.width):
            frame = frame.plus(Block.filled(1, self.height), x, 0)
        return replace(self, parts=frame.parts)

    def drawn(self) -> Image.Image:
        page = Image.new("RGBA", (self.width, self.height), PAPER)
        for x, y, image in self.parts:
            if image.getchannel("A").getextrema() == (255, 255):
                page.paste(image, (x, y))  # Pillow refuses to blend a very large image
            else:
                page.alpha_composite(image, (x, y))
        return page


def beside(blocks: Iterable[Block], gap: int) -> Block:
    """Make a row of the blocks that are not empty, with their levels in line."""
    blocks = [block for block in blocks if block.parts]
    row = Block(level=max((block.level for block in blocks), default=0))
    for block in blocks:
        row = row.plus(block, row.width + gap * bool(row.parts), row.level - block.level)
    return row


def below(blocks: Iterable[Block], gap: int, main: Block | None = None) -> Block:
    """Make a column of the blocks that are not empty. It has the level of `main`."""
    column = Block()
    for block in (block for block in blocks if block.parts):
        column = column.plus(block, 0, top := column.height + gap * bool(column.parts))
        if block is main:
            column = replace(column, level=top + block.level)
    return column
