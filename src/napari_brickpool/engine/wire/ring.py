"""A ring of slots in shared memory, through which a server's long messages reach a local client.

The memory has no name, so the system frees it with the last process that has it, however that
ends. Only Linux has such memory, and only a process of the server's own user can open it.
"""

import mmap
import os
import secrets
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.sizes import MIB
from napari_brickpool.engine.wire.messages import RingOffer

SLOTS, SLOT_BYTES = 8, 2 * MIB
_NAME, _MARK_BYTES = "brickpool-ring", 16

Ring = NDArray[np.uint8]
"""It is shaped `(SLOTS, SLOT_BYTES)`."""


def new_ring() -> tuple[Ring | None, RingOffer]:
    """Make a ring. Close the offer's descriptor once the client has answered."""
    with suppress(AttributeError, OSError):
        descriptor = os.memfd_create(_NAME)
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, SLOTS * SLOT_BYTES)
        os.write(descriptor, mark := secrets.token_bytes(_MARK_BYTES))
        return _mapped(descriptor, mmap.ACCESS_WRITE), RingOffer(os.getpid(), descriptor, mark)
    return None, RingOffer(0, -1, b"")


def attach(offer: RingOffer) -> Ring | None:
    """Open a server's ring for reading. It gives None on another machine."""
    path = Path(f"/proc/{offer.process}/fd/{offer.descriptor}")
    with suppress(OSError, ValueError):
        if str(path.readlink()).startswith(f"/memfd:{_NAME}"):
            with path.open("rb") as file:
                if file.read(_MARK_BYTES) == offer.mark:
                    return _mapped(file.fileno(), mmap.ACCESS_READ)
    return None


def _mapped(descriptor: int, access: int) -> Ring:
    memory = mmap.mmap(descriptor, SLOTS * SLOT_BYTES, access=access)
    return np.frombuffer(memory, np.uint8).reshape(SLOTS, SLOT_BYTES)
