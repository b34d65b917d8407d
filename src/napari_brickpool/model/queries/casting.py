"""3-D pictures. Cameras, regions and answers count the field's own voxels."""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.model.casting import Look, Shot
from napari_brickpool.model.queries import Destination, FieldRef, Message, Query
from napari_brickpool.model.queries.viewing import Written


class Sight(Message):
    """One channel of a field, as a shot shows it."""

    field: FieldRef
    shot: Shot
    channel: int = 0
    normals: FieldRef | None = None
    """They colour and shade the surfaces of the lit mode."""


class Rendered(Message):
    pixels: NDArray[np.uint8]
    """RGBA. Pixels that are not final yet are hatched."""
    depths: NDArray[np.float32] | None
    """For the lit mode, how far each pixel's surface lies behind the camera, or else NaN."""
    share_done: float
    """The share of the bricks that have been dealt with. It is 1 only for a final picture."""


class Render(Query[Rendered]):
    """Cast a picture. If bricks must be loaded, an equal query goes on where this one stops."""

    sight: Sight
    look: Look
    seconds: float
    """How long it goes on loading bricks. With 0 it shows only those that are loaded."""


class Pick(Query[Shape | None]):
    """Give the voxel that a camera of one pixel sees: the surface, or else the largest value."""

    sight: Sight


class SaveTurntable(Query[list[Written]]):
    sight: Sight
    look: Look
    destination: Destination
