"""A sidecar's `meta.json`, and the limits on what it may describe."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.files import read_json_object
from napari_brickpool.region import Region, Shape, format_shape

FORMAT = "respool"
VERSION = 2

MAX_SIDE = 2**20
MAX_GRID_CELLS = 2**28
MAX_BRICK_VOXELS = 2**27
MAX_CHANNELS = 64

_UINT8_NAMES = ("u1", "|u1", "<u1", ">u1", "uint8")


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a whole number")
    return value


_Positive = Annotated[int, BeforeValidator(_not_boolean), Field(gt=0)]
_Sides = tuple[_Positive, _Positive, _Positive]


class SidecarMeta(BaseModel):
    """The keys that a reader needs. Others are ignored."""

    model_config = ConfigDict(frozen=True)

    array_shape: _Sides
    brick_shape: _Sides
    grid_shape: _Sides | None = None
    rows: _Positive | None = None
    channels: list[str] | None = None
    channel_names: list[str] | None = None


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


def read_meta(path: Path) -> SidecarMeta:
    content = read_json_object(path)
    if (look_alike := _look_alike(content)) is not None:
        raise BrickpoolError(
            f"{path} describes {look_alike}. Only plain uint8 {FORMAT} sidecars of version "
            f"{VERSION} can be read: open one of those, or pack the source arrays as one."
        )
    try:
        meta = SidecarMeta.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        cause = f"has a bad {key} {content[key]!r:.80} ({first['msg']})" if key in content else ""
        raise BrickpoolError(
            f"{path} {cause or f'lacks the key {key}'}. Correct it, or pack the sidecar anew."
        ) from None
    channels = len(meta.channels or meta.channel_names or ())
    check_limits(meta.array_shape, meta.brick_shape, channels, path)
    grid = grid_shape(meta.array_shape, meta.brick_shape)
    if meta.grid_shape not in (None, grid):
        raise BrickpoolError(
            f"{path} gives the grid_shape {meta.grid_shape}, but array_shape and brick_shape "
            f"make it {grid}. Correct it, or pack the sidecar anew."
        )
    return meta


def _look_alike(content: dict[str, Any]) -> str | None:
    if (name := content.get("format")) not in (None, FORMAT):
        return f"the format {name!r:.80}"
    if (encoding := content.get("encoding")) not in (None, "raw"):
        return f"a sidecar in the {encoding!r:.80} encoding"
    if (version := content.get("version")) not in (None, VERSION, str(VERSION)):
        return f"a sidecar of version {version!r:.80}"
    if (dtype := content.get("dtype")) not in (None, *_UINT8_NAMES):
        return f"a sidecar of dtype {dtype!r:.80}"
    return None
