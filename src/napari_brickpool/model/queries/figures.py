"""Figures: pictures side by side in one PNG, with marks and a position."""

from dataclasses import field

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.model.queries import Destination, Query, Request
from napari_brickpool.model.queries.viewing import Written
from napari_brickpool.model.results import Colouring, Contrast, Table
from napari_brickpool.model.units import Triple


class SaveFigure(Query[list[Written]]):
    """Compute requests as `Export` does, and write their pictures side by side in one PNG."""

    requests: tuple[Request, ...]
    """One to three, each for "slice", "spacing" or a preview."""
    destination: Destination
    colouring: Colouring = Colouring.DIRECTION
    styles: dict[str, tuple[Contrast, NDArray[np.uint8]]] = field(default_factory=dict)
    """The contrast and the colours of pictures, by their titles."""
    marks: Table = field(default_factory=dict)
    """It has "zyx" in the field's own voxels, and may have "label" and "colour" from 0 to 1."""
    position: Triple | None = None
    """Where the crosshair is, in the field's own voxels."""
    position_text: str = ""
    """How the position is printed, such as "x, y, z = 1536, 1200, 384 fit voxels"."""
    title: str = ""
    """The figure's heading. It is the dataset's name by default."""
    magnification: Shape = (1, 1, 1)
    """How many pixels show one voxel, along z, y and x."""
