"""How a difference of two runs says that only one of them has data at a voxel.

Such a voxel is NaN, so every statistic skips it. The NaN's lowest bits name the run.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

NAN_BITS = 0x7FC00000
ONLY_A, ONLY_B = 1, 2
"""Added to `NAN_BITS`, these give the float32 that such a voxel holds."""
ONLY_COLOURS = np.array([(0, 0, 0, 0), (255, 160, 0, 255), (0, 190, 255, 255)], np.uint8)
"""Nothing, orange for `ONLY_A`, and blue for `ONLY_B`."""


def only_in(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Give `ONLY_A` or `ONLY_B` where one run alone has data, and 0 elsewhere."""
    bits = np.asarray(values, np.float32).view(np.uint32) - np.uint32(NAN_BITS)
    return np.where(bits <= ONLY_B, bits, 0).astype(np.uint8)
