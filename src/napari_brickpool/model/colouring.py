"""The ways to colour normals."""

from enum import Enum


class Colouring(Enum):
    DIRECTION = "direction"
    COMPONENTS = "|nx|, |ny|, |nz|"
    RAW = "raw channels"

    @property
    def key(self) -> str:
        """How to read the colours."""
        return {
            Colouring.DIRECTION: "Hue: the normal's direction in the y, x plane. Grey: along z.",
            Colouring.COMPONENTS: "Red: |nx|. Green: |ny|. Blue: |nz|.",
            Colouring.RAW: "Stored nx, ny and any nz as red, green and blue. The sign shows.",
        }[self]
