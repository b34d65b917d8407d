"""CRC-32C of each brick, and of what says where bricks lie and what they mean."""

import json
from typing import Any

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.errors import BrickpoolError, blaming_a_change
from napari_brickpool.formats.files import read_integer_array
from napari_brickpool.formats.places import FETCH_AGAIN
from napari_brickpool.formats.sidecar import CHECKSUMS, COORDS, META, Sidecar
from napari_brickpool.formats.sidecar_meta import EXTRAS
from napari_brickpool.remote.address import Address

META_CHECKSUM = "crc32c"

_COVERED = ("array_shape", "brick_shape", "channel_names", "ct_mask")


def brick_checksums(bricks: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """`(channels, n, brick voxels)` to `(channels, n)`."""
    return np.array([list(map(crc32c, channel)) for channel in bricks], np.uint32)


def meta_checksum(meta: dict[str, Any], coords: NDArray[np.integer]) -> int:
    extras = {key: value for key, value in meta[EXTRAS].items() if key != META_CHECKSUM}
    text = json.dumps([*map(meta.get, _COVERED), extras], sort_keys=True)
    return int(crc32c(text.encode() + coords.astype("<i4").tobytes()))


def sidecar_edition(sidecar: Sidecar) -> tuple[object, ...]:
    """As `Volume.edition`. Times of files count only on a server: copies have their own."""
    described = crc32c(json.dumps(sidecar.raw_meta, sort_keys=True).encode())
    stamps = list(map(tuple, sidecar.stamps)) if isinstance(sidecar.path, Address) else None
    noted = read_checksums(sidecar)
    return described, stamps, None if noted is None else crc32c(noted.astype("<u4").tobytes())


def read_checksums(sidecar: Sidecar) -> NDArray[np.integer] | None:
    """`(channels, rows)`. None unless this project packed it: another packer leaves stale ones."""
    if EXTRAS not in sidecar.raw_meta:
        return None
    shape, path = (sidecar.channels, int(sidecar.table.max()) + 1), sidecar.path / CHECKSUMS
    with blaming_a_change(sidecar.confirm):
        noted = read_integer_array(path, shape[0] * shape[1])
        if noted.shape != shape or (noted[:, 0] != crc32c(bytes(sidecar.brick_voxels))).any():
            raise BrickpoolError(f"{path} does not belong to these bricks. {FETCH_AGAIN}")
        coords = read_integer_array(sidecar.path / COORDS, 3 * shape[1])
        if sidecar.meta.extras.crc32c != meta_checksum(sidecar.raw_meta, coords):
            raise BrickpoolError(f"{sidecar.path / META} or {COORDS} changed. {FETCH_AGAIN}")
    return noted
