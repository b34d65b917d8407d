"""The kinds of field, such as normals, and the words by which each is known."""

import re
from collections.abc import Sequence
from enum import StrEnum

from napari_brickpool.core.errors import BrickpoolError

NORMAL_ZERO, NORMAL_UNIT = 128, 127
"""A normal's component is (byte - NORMAL_ZERO) / NORMAL_UNIT."""

LONGEST_ROUNDED_NORMAL = 1.01 * NORMAL_UNIT


class Kind(StrEnum):
    NORMALS = "normals"
    GRADIENT_MAGNITUDE = "gradient_magnitude"
    SIGNED_DISTANCE = "signed_distance"
    SCALAR = "scalar"

    @property
    def label(self) -> str:
        return self.value.replace("_", " ")

    @property
    def is_directional(self) -> bool:
        """Whether the channels are the components of one unit vector, as for normals."""
        return self is Kind.NORMALS

    @property
    def fills_every_channel(self) -> bool:
        """Whether a voxel with data is nonzero in all channels, so a blank channel is a loss."""
        return self is Kind.NORMALS

    @property
    def defines_frame(self) -> bool:
        """Whether a dataset's manifest lists this kind, and its regions count these voxels."""
        return self in (Kind.NORMALS, Kind.GRADIENT_MAGNITUDE)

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
