"""What a pool is filled from."""

from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.formats.sidecar import ReadRows
from napari_brickpool.region import Shape


class BrickSource(Protocol):
    """A sparse array whose stored bricks are numbered rows. A local `Sidecar` is one."""

    @property
    def path(self) -> object:
        """What messages call this source."""

    @property
    def shape(self) -> Shape: ...

    @property
    def brick_shape(self) -> Shape: ...

    @property
    def brick_voxels(self) -> int: ...

    @property
    def channels(self) -> int: ...

    @property
    def table(self) -> NDArray[np.int32]:
        """The row of each brick, 0 where absent."""

    def opened(self) -> AbstractContextManager[ReadRows]:
        """What was read may be trusted only once the context has ended without an error."""
