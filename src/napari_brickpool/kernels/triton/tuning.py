"""Choose launch settings for each GPU by timing them once, and remember the choice on disk."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from platformdirs import user_cache_path

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.atomic_write import published
from napari_brickpool.kernels.bricks import depth_first
from napari_brickpool.kernels.compiling import DEFERS, NotCompiled, ahead_of_need
from napari_brickpool.kernels.totals import Accumulators

Setting = TypeVar("Setting")

_TRIALS = 3
_NOISE = 1.02
"""The first option stays unless another beats it by this much."""

_chosen: dict[object, Any] = {}
_marks: dict[object, list[list[torch.Event]]] = {}
"""The timing events of trials that may still be running, for each option."""
_compiling: dict[object, list[Future[None]]] = {}


class Tiling(NamedTuple):
    run: int
    """Quads along the depth in one load, or voxels for a wide format."""
    pixels: int
    unroll: int
    """Loads in one step. A step is at most 32 voxels deep, which keeps float32 sums accurate."""
    warps: int


# The tilings to try for each axis. The first is used until they have been timed.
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
_FOR_WIDE = (
    (Tiling(1, 1024, 8, 4), Tiling(1, 512, 8, 4)),
    (Tiling(2, 128, 8, 1), Tiling(4, 64, 8, 1)),
    (Tiling(32, 32, 1, 1), Tiling(8, 32, 4, 1), Tiling(16, 64, 2, 1)),
)
"""For 16-bit voxels. A tile of float32 has half the pixels, so that it loads as many bytes."""


@cache
def candidates(brick: tuple[int, ...], axis: int, want: Accumulators) -> tuple[Tiling, ...]:
    """List the tilings to try for a reduction, each shrunk to fit the brick."""
    depth, height, width = depth_first(brick, axis)
    quads, pixels = (
        1 << (count - 1).bit_length() for count in (-(-depth // 4), max(height * width, 4))
    )
    fitted = []
    for each in (_FOR_NORMALS if Accumulators.PRODUCTS in want else _FOR_BYTES)[axis]:
        run = min(each.run, quads)
        unroll = min(each.unroll, quads // run)
        wide = min(each.pixels, pixels)
        fitted.append(Tiling(run, wide, unroll, max(each.warps * wide // each.pixels, 1)))
    return tuple(dict.fromkeys(fitted))


@cache
def wide_candidates(brick: tuple[int, ...], axis: int, itemsize: int) -> tuple[Tiling, ...]:
    """List the tilings to try for a reduction of a wide format, each shrunk to fit the brick."""
    depth, height, width = depth_first(brick, axis)
    planes, pixels = (1 << (count - 1).bit_length() for count in (depth, height * width))
    fitted = []
    for each in _FOR_WIDE[axis]:
        run, most = min(each.run, planes), each.pixels * 2 // max(itemsize, 2)
        wide = min(most * each.run // run, pixels)
        fitted.append(Tiling(run, wide, min(each.unroll, planes // run), each.warps))
    return tuple(dict.fromkeys(fitted))


def choose(
    device: torch.device,
    subject: object,
    options: Sequence[Setting],
    trial: Callable[[Setting], object] | None,
    *,
    wait: bool,
) -> Setting:
    """Give the fastest option for `subject` on this GPU, or the first until that is known.

    `trial` is None where the work at hand is too small to judge by. Without `wait` the trials are
    only queued, and a later call collects their times.
    """
    key = _card(device), subject
    if key in _chosen:
        chosen: Setting = _chosen[key]
        return chosen
    # During a capture, trials would become part of the caller's CUDA graph.
    if trial is None or len(options) == 1 or torch.cuda.is_current_stream_capturing():
        return options[0]
    name = hashlib.sha256(repr((key, options)).encode()).hexdigest()[:32]
    note = user_cache_path("napari-brickpool") / "tuning" / name
    if (best := _recall(note, options)) is None:
        if key not in _marks and not _are_compiled(key, options, trial):
            return options[0]
        try:
            marks = _marks[key] = _marks.get(key) or [_queue(trial, each) for each in options]
        except torch.OutOfMemoryError:  # what was asked for may still fit
            _chosen[key] = options[0]
            return options[0]
        if wait:
            marks[-1][-1].synchronize()
        if not marks[-1][-1].query():
            return options[0]
        first, *others = (min(a.elapsed_time(b) for a, b in pairwise(row)) for row in marks)
        times = [first / _NOISE, *others]
        best = options[times.index(min(times))]
        with suppress(BrickpoolError), published(note) as draft:  # saving the choice is optional
            draft.write_text(repr(best))
    _chosen[key] = best
    _marks.pop(key, None)
    return best


@cache
def _card(device: torch.device) -> str:
    return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"


def _are_compiled(
    key: object, options: Sequence[Setting], trial: Callable[[Setting], object]
) -> bool:
    """Have the options compiled in the background, and say whether all of them are."""
    if DEFERS.get() and key not in _compiling:
        _compiling[key] = []
        for each in options:
            try:
                with suppress(torch.OutOfMemoryError), ahead_of_need():
                    trial(each)
            except NotCompiled as pending:
                _compiling[key].append(pending.future)
    return all(each.done() and not each.exception() for each in _compiling.get(key, ()))


def _recall(note: Path, options: Sequence[Setting]) -> Setting | None:
    with suppress(OSError, ValueError):
        return {repr(each): each for each in options}.get(note.read_text())
    return None


def _queue(trial: Callable[[Setting], object], option: Setting) -> list[torch.Event]:
    marks = [torch.Event("cuda", enable_timing=True) for _ in range(_TRIALS + 1)]
    for mark in marks:  # the run before the first mark may compile
        trial(option)
        mark.record()
    return marks
