"""`Casting`: one 3-D picture, which is cast piece by piece as the pool's bricks come."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.progress import Pace, Progress, silent
from napari_brickpool.core.region import Region, other_axes
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.interface import Rays
from napari_brickpool.kernels.tensors import allocate
from napari_brickpool.model.casting import Look, Shot
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.masking import masked_parts
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.raycast.rays import Bundle, Place
from napari_brickpool.sheets.sampler import Sampler
from napari_brickpool.sources.occupancy import count_bricks
from napari_brickpool.sources.partition import View, pieces, preview_axes

_BYTES_PER_PIXEL = 400
_SAMPLES_AT_ONCE = {"cpu": 2**26, "other": 2**36}
"""A cancel is heeded between such bands of the picture."""


@dataclass(frozen=True)
class Subject:
    field: Sampler
    shot: Shot
    channels: range = range(1)
    """The lit mode takes only the first."""
    normals: Sampler | None = None
    """They colour and shade the surfaces of the lit mode, and count the voxels of `field`."""


class Casting(ABC):
    """It leads the rays through the pool. A subclass keeps what they find."""

    def __init__(self, subject: Subject) -> None:
        self.field, self.shot = field, shot = subject.field, subject.shot
        self._channels, self._storage = subject.channels, field.field.pool.storage
        size = shot.camera.size
        check_result_fits(_BYTES_PER_PIXEL * math.prod(size), field.device, "That picture")
        self.bundle = Bundle(shot, self._storage.bricks.brick, field.device)
        self._seen = self.bundle.within(shot.region)
        self._spans = allocate((2, *size), torch.int32, field.device, 0)
        if self._seen is not None:
            self._spans[:, *self._seen[0]] = self._seen[1].spans
        self._ticks_left = self._spans[1] - self._spans[0]
        with field.field.sweeping(shot.region.slices, field.where, silent) as sweep:
            self._todo, self.needs_loading = self._pieces(sweep), bool(sweep.pagers)
        self._bricks = self._bricks_left = count_bricks(self._storage.source, shot.region)

    @property
    def is_done(self) -> bool:
        return not self._todo

    @property
    def share_done(self) -> float:
        return 1 - (self._bricks_left + bool(self._todo)) / (self._bricks + 1)

    @property
    def lacking(self) -> Tensor:
        """Mark the pixels that pieces still to come may change."""
        return self._ticks_left > 0

    @property
    def depths(self) -> Tensor | None:
        """The float32 depth of each pixel's surface, or NaN. Only the lit mode has one."""
        return None

    @abstractmethod
    def coloured(self, look: Look) -> Tensor:
        """Give uint8 `(H, W, 4)`, which is transparent where the rays have met nothing."""

    def run(self, progress: Progress = silent, seconds: float = math.inf) -> None:
        """Cast the pieces that are left, or stop after the one during which `seconds` ran out."""
        end, source, started = time.monotonic() + seconds, self._storage.source, self._bricks_left
        pace = Pace(started * source.brick_bytes)

        def report(more: int = 0, total: int = 0, detail: str = "") -> None:
            left = max(self._bricks_left - more, 0)
            rate = pace.describe((started - left) * source.brick_bytes)
            progress(self._bricks - left, self._bricks, rate)

        with self.field.field.sweeping(self.shot.region.slices, self.field.where, report) as sweep:
            while self._todo:
                piece = self._todo[-1]
                if not sweep.pagers or self._is_in_sight(piece):
                    with closing(sweep.held([piece], of_region=True)) as held:
                        for part in held:
                            self._cast(sweep, part)
                    self._finish_piece()
                self._bricks_left -= count_bricks(source, self._todo.pop())
                if time.monotonic() > end:
                    break

    def run_on_loaded(self) -> None:
        """Cast through the bricks that are in the pool now, without waiting for any other.

        The result is a rough stand-in, and the lit mode has no shading.
        """
        region = self.shot.region
        with ExitStack() as held:
            sweep = held.enter_context(
                self.field.field.sweeping(region.slices, self.field.where, silent)
            )
            for pager in sweep.pagers:
                cells = View(region).stored_cells(pager.source)
                held.enter_context(pager.holding_loaded(cells, is_use=False))
            self._cast(sweep, region)

    @abstractmethod
    def _follow(self, bricks: Bricks, place: Place, rays: Rays, mask: Bricks | None) -> None:
        """Add what some rays find to their place in the picture."""

    def _still_needed(self, place: Place, rays: Rays) -> Rays:
        """Shorten rays to the ticks that can still change the picture."""
        return rays

    def _finish_piece(self) -> None:  # noqa: B027
        """Do the work that may need the slots of the piece that was just cast."""

    def _pieces(self, sweep: Sweep) -> list[Region]:
        """Cut the region into what the pools can hold, with the nearest piece last."""
        axis, parts, signs = self.bundle.axis, [sweep.region], np.sign(self.shot.camera.forward)
        # The lit mode may never need what lies behind. Other modes finish part after part.
        axes = (axis, *other_axes(axis)) if self.shot.mode == "lit" else preview_axes(axis)
        for pager in sweep.pagers:
            most = min(pager.piece_bricks, count_bricks(pager.source, sweep.region) // 8 + 1)
            parts = [
                piece
                for part in parts
                for piece in sorted(
                    pieces(pager.source, part, most, axes),
                    key=lambda box: (signs * box.start)[list(axes)].tolist(),
                )
            ]
        return parts[::-1]

    def _is_in_sight(self, piece: Region) -> bool:
        """Say whether any ray reaches a piece. If none does, its bricks need not be loaded."""
        if (seen := self.bundle.within(piece)) is None:
            return False
        near, far = self._still_needed(*seen).spans
        return bool((near < far).any())

    def _cast(self, sweep: Sweep, piece: Region) -> None:
        for box, mask in masked_parts(sweep, piece, self.bundle.axis):
            for place, rays in self._bands(box):
                self._ticks_left[place] -= rays.spans[1] - rays.spans[0]
                self._follow(sweep.data.bricks, place, self._still_needed(place, rays), mask)

    def _bands(self, box: Region) -> Iterator[tuple[Place, Rays]]:
        if (seen := self._seen if box == self.shot.region else self.bundle.within(box)) is None:
            return
        (rows, columns), rays = seen
        most = _SAMPLES_AT_ONCE.get(self.field.device.type, _SAMPLES_AT_ONCE["other"])
        height = 64 * (most // (64 * rays.size[1] * box.shape[rays.axis]) + 1)
        for top in range(0, rays.size[0], height):
            check_stop()
            starts, spans = (own[:, top : top + height] for own in (rays.starts, rays.spans))
            place = slice(rows.start + top, rows.start + top + spans.shape[1]), columns
            yield place, rays._replace(starts=starts.contiguous(), spans=spans.contiguous())
