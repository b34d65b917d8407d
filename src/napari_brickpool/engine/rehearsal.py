"""Run what a viewer is likely to ask for on an empty pool, so that its kernels get compiled."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.preview import Answer
from napari_brickpool.analysis.rendering import preview_pictures, slice_pixels
from napari_brickpool.core.cancellation import EXITING, check_stop, pause, run_cancellable
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import silent
from napari_brickpool.core.region import Region
from napari_brickpool.engine.held_field import FieldInUnits
from napari_brickpool.fields.field import Field
from napari_brickpool.kernels.compiling import ahead_of_need
from napari_brickpool.kernels.dispatch import waits_for_compiler
from napari_brickpool.model.results import Colouring
from napari_brickpool.model.statistics import OF_SCALARS, STATISTICS, Options
from napari_brickpool.model.units import Constants
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.loading import empty_pool
from napari_brickpool.pool.storage import Storage
from napari_brickpool.raycast.render import render
from napari_brickpool.sources.budgets import Plan
from napari_brickpool.sources.found_field import FoundField

_CPU_DELAY_SECONDS = 5
_REHEARSED: set[object] = set()


def blank_field(found: FoundField, device: torch.device) -> Field:
    """Make a field of one absent voxel, which needs the same kernels as the real one."""
    with empty_pool(found, Region.whole((1, 1, 1)), device, Plan(1, 0, True)) as pool:
        bricks = replace(pool.storage.bricks, table=torch.zeros_like(pool.storage.bricks.table))
    return FieldInUnits(BrickPool(Storage(found, bricks, "auto")), Constants())


def rehearse_slice(field: Field) -> None:
    slice_pixels(field, 0, Colouring.DIRECTION, field.pool.read())
    field.pool.storage.compile_checksums()


def rehearse_the_rest(founds: Sequence[FoundField], device: torch.device) -> None:
    """Go through the previews, likeliest first, then sections and 3-D, on a thread of its own."""
    sorts = {
        (device, f.kind, f.voxel_format, f.source.brick_shape, f.source.channels): f for f in founds
    }
    if (new := [sorts[key] for key in sorts if key not in _REHEARSED]) and not waits_for_compiler():
        _REHEARSED.update(sorts)
        threading.Thread(target=_rehearse, args=(new, device), name="brickpool-rehearsal").start()


def _rehearse(founds: Sequence[FoundField], device: torch.device) -> None:
    # Real work meets any problem again, and reports it.
    with suppress(BrickpoolError), ahead_of_need():
        if device.type == "cpu":  # the first pictures need the cores
            run_cancellable(EXITING, pause, _CPU_DELAY_SECONDS)
        run_cancellable(EXITING, _go_through, [blank_field(each, device) for each in founds])


def _go_through(fields: Sequence[Field]) -> None:
    for axis, name, field in ((a, n, f) for a in range(3) for n in STATISTICS for f in fields):
        check_stop()
        if not (field.codec.is_directional and name in OF_SCALARS):
            computation = Computation(field, field.pool.storage.region, Options((name,), axis))
            preview_pictures(Answer(computation, silent), Colouring.DIRECTION)
    for field in fields:
        field.sample(torch.zeros((1, 3), dtype=torch.float64))
        for direction in torch.eye(3):
            check_stop()
            render(field, direction, size=1, mode="lit")
