"""How a reduction is cut up on each card: timed once, and remembered on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from platformdirs import user_cache_path

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.publishing import published
from napari_brickpool.kernels.interface import Bricks, Want, depth_first
from napari_brickpool.sizes import MIB

WORTH_TUNING = 512 * MIB
"""A smaller pool is quick however it is cut, and too close to the cache to tell tilings apart."""
_TRIALS = 3


class Tiling(NamedTuple):
    run: int
    """Quads along the depth in one load."""
    pixels: int
    unroll: int
    """Loads in one step. A step is at most 32 voxels deep, which keeps float32 sums accurate."""
    warps: int


# For each axis. The first serves until they have been timed.
_FOR_BYTES = (
    (Tiling(4, 256, 2, 2), Tiling(1, 1024, 4, 4), Tiling(2, 256, 4, 4)),
    (Tiling(4, 32, 2, 1), Tiling(2, 64, 4, 1), Tiling(8, 32, 1, 2)),
    (Tiling(8, 32, 1, 1), Tiling(8, 128, 1, 4), Tiling(8, 128, 1, 2)),
)
_FOR_NORMALS = (
    (Tiling(1, 512, 4, 4), Tiling(1, 128, 2, 1)),
    (Tiling(1, 512, 4, 4), Tiling(1, 128, 2, 1)),
    (Tiling(4, 128, 2, 4), Tiling(8, 32, 1, 1)),
)

_chosen: dict[object, Tiling] = {}


def candidates(brick: tuple[int, ...], axis: int, want: Want) -> list[Tiling]:
    """Cut down to the brick."""
    depth, height, width = depth_first(brick, axis)
    quads, pixels = (
        1 << (count - 1).bit_length() for count in (-(-depth // 4), max(height * width, 4))
    )
    fitted = []
    for each in (_FOR_NORMALS if Want.PRODUCTS in want else _FOR_BYTES)[axis]:
        run = min(each.run, quads)
        unroll = min(each.unroll, quads // run)
        wide = min(each.pixels, pixels)
        fitted.append(Tiling(run, wide, unroll, max(each.warps * wide // each.pixels, 1)))
    return list(dict.fromkeys(fitted))


def choose_tiling(
    bricks: Bricks, axis: int, want: Want, reduce_all: Callable[[Tiling], object]
) -> Tiling:
    """`reduce_all` runs over the whole pool, so that the choice never depends on a region."""
    key = _card(bricks.slots.device), bricks.brick, bricks.channels, axis, want.value
    if key in _chosen:
        return _chosen[key]
    options = candidates(bricks.brick, axis, want)
    if len(options) == 1 or bricks.slots.nbytes < WORTH_TUNING:
        return options[0]
    name = hashlib.sha256(repr((key, options)).encode()).hexdigest()[:32]
    note = user_cache_path("napari-brickpool") / "tilings" / name
    return _chosen.setdefault(key, _recall(note, options) or _fastest(note, options, reduce_all))


@cache
def _card(device: torch.device) -> str:
    return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"


def _recall(note: Path, options: list[Tiling]) -> Tiling | None:
    with suppress(OSError, ValueError):
        return {repr(each): each for each in options}.get(note.read_text())
    return None


def _fastest(note: Path, options: list[Tiling], work: Callable[[Tiling], object]) -> Tiling:
    try:
        best = min(options, key=lambda tiling: _milliseconds(work, tiling))
    except torch.OutOfMemoryError:  # the region that was asked for may still fit
        return options[0]
    with suppress(BrickpoolError), published(note) as draft:  # else each process times them
        draft.write_text(repr(best))
    return best


def _milliseconds(work: Callable[[Tiling], object], tiling: Tiling) -> float:
    work(tiling)  # compiles
    marks = [torch.Event("cuda", enable_timing=True) for _ in range(_TRIALS + 1)]
    for mark in marks:
        work(tiling)
        mark.record()
    marks[-1].synchronize()
    return min(map(torch.Event.elapsed_time, marks, marks[1:]))
