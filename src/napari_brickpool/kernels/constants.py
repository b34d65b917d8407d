"""The numbers on which all back ends agree. It imports no torch, so a compiler starts quickly."""

import math

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]

ABSENT, NOT_LOADED = 0, -1
"""Page table entries other than slots. Slot 0 holds the fill value, so ABSENT reads as that."""

MAX_DEPTH = 2**15
"""The deepest single reduction: int32 holds the squares of 33,025 full-scale bytes."""

NO_WEIGHT = -(2**63)
"""Marks a pixel that `weigh` leaves out."""

PRODUCT_SCALE = 2**24
"""Sums of n nᵀ are fixed-point, so they neither drift on long axes nor need float64."""

LEAST_WEIGHT = 0.5 - 2**-21
"""The least weight that a sample's valid corners need: a half, less float32's rounding."""

GREY = 145
HUES = tuple((110 * math.cos(n * math.tau / 3), 110 * math.sin(n * math.tau / 3)) for n in range(3))
"""The weights of x² - y² and 2xy in red, green and blue. The hue is twice a normal's angle."""

PRODUCTS = (2, 2), (1, 1), (0, 0), (2, 1), (2, 0), (1, 0)
"""The axes of the entries of a structure tensor: xx, yy, zz, xy, xz and yz."""

RAY_BITS = 26
"""The bits after the point in a ray's position. In integers, all back ends meet the same voxels."""
TICKS = 64
"""A ray is a row of evenly spaced points, its ticks. One that must meet every voxel that it crosses
has this many from one plane to the next."""
STEEPEST = 2
"""Between two planes such a ray moves at most this many voxels along x, and 1 along z or y."""
NO_HIT = 2**31 - 1
