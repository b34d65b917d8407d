"""Parse a sidecar's `meta.json`, and check the limits on what it may describe."""

import math
import re
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, format_shape
from napari_brickpool.io.files import Count, Finite, Sides, validated
from napari_brickpool.io.paths import Place
from napari_brickpool.model.voxel_format import BYTES, VoxelFormat

FORMAT = "respool"
VERSION = 2
WIDE_FORMAT, WIDE_VERSION = "brickpool", 1
"""A sidecar of another type or no-data rule. Its name makes readers of byte sidecars refuse it."""

MAX_SIDE = 2**20
MAX_GRID_CELLS = 2**28
MAX_BRICK_VOXELS = 2**27
MAX_CHANNELS = 64

EXTRAS = "napari_brickpool"
"""The key in `meta.json` that holds all that this project adds. Other readers ignore it."""

FETCHED = "fetched"
"""The key in the extras by which a fetch recognises a sidecar that it has finished."""

_UINT8_NAMES = ("u1", "|u1", "<u1", ">u1", "uint8")
_REMEDY = "Correct it, or pack the sidecar anew."


class ChannelLayout(BaseModel):
    """One channel's file, as versions 3 and 4 of the format describe it."""

    name: str = ""
    file: str
    dtype: str
    shape: tuple[Count, Count] | None = None
    order: Literal["C"] = "C"


class CtMask(BaseModel):
    path: str
    group: str | int = ""

    @property
    def place(self) -> str:
        """The mask's path with its level. It is empty if the mask was an array in memory."""
        return f"{self.path}/{self.group}".rstrip("/")


class SourceChannel(BaseModel):
    path: str
    channel: int = Field(ge=0)


class Route(BaseModel):
    """The paths of a sidecar's folder and of its source, from their nearest common folder."""

    sidecar_in: list[str]
    source: list[str]


class StoredConstant(BaseModel):
    values: tuple[Finite] | tuple[Finite, Finite, Finite]
    origin: str


class StoredFormat(BaseModel):
    """The voxels of a wide sidecar. JSON has no NaN, so a fill of null stands for it."""

    dtype: Literal["uint8", "uint16", "int16", "float32"]
    no_data: Finite | None
    fill: Finite | None


class Extras(BaseModel):
    voxels: StoredFormat | None = None
    axes: Literal["zyx", "tyx"] = "zyx"
    colours: list[Annotated[str, Field(pattern="^#[0-9a-f]{6}$")] | None] = []
    t: int | None = None
    """The time point that was taken from the sources."""
    is_rounded: bool = False
    """Whether the sources' values were allowed to be rounded to float32."""
    zeros: int | None = None
    """The number of voxels that were 0 in the sources, and became no data."""
    zeros_are_values: bool = False
    """Whether a byte sidecar is a download of an image whose zeros are values."""
    window_no_data: Finite | None = 0
    """The sources' value that the window turned into no data."""
    earlier_window: tuple[Finite, Finite] | None = None
    """The window of the sidecar that this one was copied from."""
    crc32c: int | None = None
    fetched: str | None = None
    sources: list[SourceChannel | None] = []
    routes: dict[str, Route] | None = None
    """The route to each local source and to the mask, by its path. None if none were noted."""
    roi: tuple[tuple[int, int], tuple[int, int], tuple[int, int]] | None = None
    window: tuple[Finite, Finite] | None = None
    clipped: Finite | None = None
    """The share of the voxels with data that lay beyond the window."""
    is_rescaled: bool = False
    """Whether the bytes went through a window, in this pack or an earlier one."""
    constants: dict[str, StoredConstant] = {}

    @property
    def clipping(self) -> str:
        """The clipped share in words, or empty text if it was not noted."""
        if (share := self.clipped) is None:
            return ""
        amount = "none" if not share else "under 0.01%" if share < 1e-4 else f"{share:.2%}"
        return f"{amount} of the values clipped"


class SidecarMeta(BaseModel):
    """The keys of `meta.json` that a reader needs. Other keys are ignored."""

    model_config = ConfigDict(frozen=True)

    version: int = VERSION
    array_shape: Sides
    brick_shape: Sides
    grid_shape: Sides | None = None
    rows: Count | None = None
    channels: list[str] | None = None
    channel_names: list[str] | None = None
    channel_layout: list[ChannelLayout] = []
    ct_mask: CtMask | None = None
    extras: Extras = Field(default=Extras(), alias="napari_brickpool")

    @property
    def stated_names(self) -> list[str]:
        """The channel names that the file states, if any."""
        layout = self.channel_layout if self.version > VERSION else []
        return [each.name for each in layout] or self.channel_names or self.channels or []

    @property
    def voxel_format(self) -> VoxelFormat:
        if (own := self.extras.voxels) is None:
            return BYTES
        return VoxelFormat(own.dtype, own.no_data, math.nan if own.fill is None else own.fill)

    @property
    def packed_region(self) -> Region:
        """The region that was packed. The rest reads as no data, whatever the source holds."""
        roi = None if self.extras.roi is None else [slice(*ends) for ends in self.extras.roi]
        return Region.whole(self.array_shape).select(roi, "the array")


def grid_shape(shape: Shape, brick: Shape) -> Shape:
    return Region.whole(shape).in_bricks(brick).stop


def check_limits(shape: Shape, brick: Shape, channels: int, subject: object) -> None:
    for what, value, limit in (
        ("voxels on an axis", max(shape), MAX_SIDE),
        ("voxels in a brick", math.prod(brick), MAX_BRICK_VOXELS),
        ("cells in the brick grid", math.prod(grid_shape(shape, brick)), MAX_GRID_CELLS),
        ("channels", channels, MAX_CHANNELS),
    ):
        if value > limit:
            raise BrickpoolError(
                f"{subject} has {value:,} {what}, and the limit is {limit:,}. Check the array "
                f"shape ({format_shape(shape)}), brick shape ({format_shape(brick)}) and channels."
            )


def parse_meta(content: dict[str, Any], path: Place) -> SidecarMeta:
    is_wide = content.get("format") == WIDE_FORMAT
    if is_wide and (version := content.get("version")) != WIDE_VERSION:
        raise BrickpoolError(
            f"{path} describes a wide sidecar of version {version!r:.80}, and this "
            f"napari-brickpool reads version {WIDE_VERSION}. Upgrade napari-brickpool to open it."
        )
    if not is_wide and (look_alike := _look_alike(content)) is not None:
        raise BrickpoolError(
            f"{path} describes {look_alike}. Only plain uint8 {FORMAT} sidecars of version 2, 3 "
            "or 4 can be read: open one of those, or pack the source arrays as one."
        )
    given = {key: value for key, value in content.items() if value is not None}
    meta = validated(SidecarMeta, given, path, _REMEDY)
    if is_wide != (meta.extras.voxels is not None) or not _can_hold(meta.voxel_format):
        raise BrickpoolError(f"{path} has a bad or missing {EXTRAS}.voxels. {_REMEDY}")
    if meta.version > VERSION and (fault := _layout_fault(meta, content)):
        raise BrickpoolError(f"{path} is of version {meta.version}, and {fault}")
    try:
        _ = meta.packed_region
    except BrickpoolError as error:
        raise BrickpoolError(f"{path} has a bad {EXTRAS}.roi. {error}") from None
    channels = len(meta.channels or meta.channel_names or ())
    check_limits(meta.array_shape, meta.brick_shape, channels, path)
    grid = grid_shape(meta.array_shape, meta.brick_shape)
    if meta.grid_shape not in (None, grid):
        raise BrickpoolError(
            f"{path} gives the grid_shape {meta.grid_shape}, but array_shape and brick_shape "
            f"make it {grid}. {_REMEDY}"
        )
    return meta


def _can_hold(voxels: VoxelFormat) -> bool:
    numbers = [voxels.fill, voxels.no_data or 0]
    with np.errstate(all="ignore"):
        return np.array_equal(np.array(numbers).astype(voxels.dtype), numbers, equal_nan=True)


def _look_alike(content: dict[str, Any]) -> str | None:
    if (name := content.get("format")) not in (None, FORMAT):
        return f"the format {name!r:.80}"
    if (encoding := content.get("encoding")) not in (None, "raw"):
        return f"a sidecar in the {encoding!r:.80} encoding"
    if (version := content.get("version")) not in (None, 2, 3, 4, "2", "3", "4"):
        return f"a sidecar of version {version!r:.80}"
    typed = () if version in (None, 2, "2") else ("per_channel",)
    if (dtype := content.get("dtype")) not in (None, *_UINT8_NAMES, *typed):
        return f"a sidecar of dtype {dtype!r:.80}"
    return None


def _layout_fault(meta: SidecarMeta, content: dict[str, Any]) -> str | None:
    layout = meta.channel_layout
    if not layout or len(layout) != len(meta.channels or layout):
        return f"its channel_layout does not list each of its channels. {_REMEDY}"
    if others := [f"{c.name or c.file} ({c.dtype})" for c in layout if c.dtype not in _UINT8_NAMES]:
        return f"has channels that are not uint8: {', '.join(others)}. Use a uint8 sidecar."
    for channel in layout:
        if not re.fullmatch(r"[^/\\:\0]+", channel.file) or channel.file in (".", ".."):
            return f"the file {channel.file!r:.80} is no bare name. {_REMEDY}"
        if channel.shape and channel.shape != (meta.rows, math.prod(meta.brick_shape)):
            return f"the shape of {channel.file} is not rows by brick voxels. {_REMEDY}"
    if len({channel.file for channel in layout}) < len(layout):
        return f"two channels share a file. {_REMEDY}"
    encoding = content.get("normal_encoding")
    stated = encoding if isinstance(encoding, dict) else {}
    is_known = encoding and (stated.get("offset", 128), stated.get("scale", 127)) == (128, 127)
    if meta.version == 4 and not (is_known and [c.name for c in layout] == ["nx", "ny", "nz"]):
        return "its normal_encoding is not nx, ny and nz as (b - 128) / 127. It cannot be read."
    return None
