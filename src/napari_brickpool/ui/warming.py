"""Do the slow part of napari's first layer before a load has to wait for it."""

from functools import cache

import numpy as np
from napari.layers import Image


@cache
def set_up_units() -> None:
    """Call it on the main thread: pint fills its units on first use, and takes no lock for that."""
    Image(np.zeros((2, 2)))
