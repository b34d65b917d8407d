"""Which field a sidecar holds. The format does not say, so this is a guess."""

import re
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import KIB
from napari_brickpool.io.sidecar.reader import Sidecar

NORMAL_ZERO, NORMAL_UNIT = 128, 127
"""A normal's component is (byte - NORMAL_ZERO) / NORMAL_UNIT."""

LONGEST_ROUNDED_NORMAL = 1.01 * NORMAL_UNIT
_PROBE_BYTES = 256 * KIB


class Kind(StrEnum):
    NORMALS = "normals"
    GRADIENT_MAGNITUDE = "gradient_magnitude"
    SIGNED_DISTANCE = "signed_distance"
    SCALAR = "scalar"

    @property
    def label(self) -> str:
        return self.value.replace("_", " ")

    def suits(self, channels: int) -> bool:
        return self is Kind.SCALAR or channels in ((2, 3) if self is Kind.NORMALS else (1,))


CHANNEL_NAMES = {
    Kind.NORMALS: ("nx", "ny", "nz"),
    Kind.GRADIENT_MAGNITUDE: ("grad_mag",),
    Kind.SIGNED_DISTANCE: ("surf_sdt",),
}
_WORDS = {
    Kind.NORMALS: "normals|nx|ny",
    Kind.GRADIENT_MAGNITUDE: "grad(?:ient)?[ _-]?mag(?:nitude)?",
    Kind.SIGNED_DISTANCE: "(?:surf_)?sdt|signed[ _-]distance",
    Kind.SCALAR: "scalar",
}


def kind_called(name: str) -> Kind | None:
    return next((k for k in _WORDS if re.fullmatch(_WORDS[k], str(name), re.IGNORECASE)), None)


def parse_kind(name: str, channels: int) -> Kind:
    if (kind := kind_called(name)) is None:
        raise BrickpoolError(f"There is no kind of field {name!r}. Use one of: {', '.join(Kind)}.")
    if not kind.suits(channels):
        raise BrickpoolError(
            f"A sidecar of {channels} channel(s) cannot be {kind.label}. "
            f"Use {' or '.join(other for other in Kind if other.suits(channels))}."
        )
    return kind


def guess_kind(sidecar: Sidecar) -> Kind:
    """Go by the channels' names, then the folder's, and for an unnamed pair by its bytes."""
    names = sidecar.channel_names
    if kind := named_kind(names, [sidecar.path.name, sidecar.path.resolve().name]):
        return kind
    is_unnamed = all(re.fullmatch(r"(channel_\d)?", name) for name in names)
    is_pair = sidecar.channels == 2 and is_unnamed and _holds_normals(sidecar)
    return Kind.NORMALS if is_pair else Kind.SCALAR


def named_kind(channel_names: Sequence[str], folders: Sequence[str]) -> Kind | None:
    # A channel's name may be a whole path, whose upper folders say nothing about it.
    names = ["/".join(re.split(r"[\\/]", name)[-2:]) for name in channel_names]
    if len(names) == 3 and all(map(_mentions, names, ("nx", "ny", "nz"))):
        return Kind.NORMALS
    if len(names) == 1:
        for text in (*names, *folders):
            for kind in (Kind.GRADIENT_MAGNITUDE, Kind.SIGNED_DISTANCE):
                if _mentions(text, _WORDS[kind]):
                    return kind
    elif len(names) == 2:
        if _mentions(names[0], "nx") and _mentions(names[1], "ny"):
            return Kind.NORMALS
        if _mentions(names[0], "ny") and _mentions(names[1], "nx"):
            return Kind.SCALAR  # swapped: as normals they would be silently mirrored
        if any(_mentions(folder, _WORDS[Kind.NORMALS]) for folder in folders):
            return Kind.NORMALS
    return None


def without_kind_words(name: str, kind: Kind) -> str:
    return re.sub(_as_word(_WORDS[kind]), "", name, flags=re.IGNORECASE)


def _as_word(words: str) -> str:
    return rf"(?<![a-z])(?:{words})(?![a-z])"


def _mentions(text: str, words: str) -> bool:
    return re.search(_as_word(words), text, re.IGNORECASE) is not None


def _holds_normals(sidecar: Sidecar) -> bool:
    """Whether the pairs in the first few bricks all lie in the unit disc."""
    cells = np.flatnonzero(sidecar.table)[: max(1, _PROBE_BYTES // sidecar.brick_voxels)]
    if not len(cells):
        return False
    pairs = np.empty((2, len(cells), sidecar.brick_voxels), np.uint8)
    with sidecar.opened() as read_rows:
        for channel in range(2):
            read_rows(channel, sidecar.table.reshape(-1)[cells], pairs[channel])
    bricks = pairs.reshape(2, len(cells), *sidecar.brick_shape)
    corners = np.stack(np.unravel_index(cells, sidecar.table.shape), 1) * sidecar.brick_shape
    for index, (z, y, x) in enumerate(np.subtract(sidecar.shape, corners)):
        voxels = bricks[:, index, :z, :y, :x]  # without the padding, which may be dirty
        nx, ny = voxels[:, voxels.any(axis=0)].astype(np.float32) - NORMAL_ZERO
        if (np.hypot(nx, ny) > LONGEST_ROUNDED_NORMAL).any():
            return False
    return bool(pairs.any())
