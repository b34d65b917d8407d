"""`Casting`: one 3-D picture, which is cast piece by piece as the pool's bricks come."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.progress import Pace, Progress, silent
from napari_brickpool.core.region import Region, Shape, other_axes
from napari_brickpool.kernels.constants import NO_HIT
from napari_brickpool.kernels.interface import Accumulators, Rays, ray_totals
from napari_brickpool.kernels.tensors import allocate
from napari_brickpool.model.casting import Shot
from napari_brickpool.model.results import Limits
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.masking import masked_parts
from napari_brickpool.pool.statistics import fitted_mu
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.raycast.lighting import Lamp
from napari_brickpool.raycast.rays import Bundle, Place
from napari_brickpool.sheets.sampler import Sampler
from napari_brickpool.sources.occupancy import count_bricks
from napari_brickpool.sources.partition import View, pieces, preview_axes

_BYTES_PER_PIXEL = 400
_SAMPLES_AT_ONCE = {"cpu": 2**27, "other": 2**36}
"""A cancel is heeded between such bands of the picture."""


@dataclass(frozen=True)
class Subject:
    field: Sampler
    shot: Shot
    channels: Sequence[int] = (0,)
    """The lit mode takes only the first."""
    normals: Sampler | None = None
    """They colour and shade the surfaces of the lit mode, and count the voxels of `field`."""


class Casting:
    def __init__(self, subject: Subject) -> None:
        field, shot, channels, normals = (
            subject.field,
            subject.shot,
            subject.channels,
            subject.normals,
        )
        self.field, self.shot, self._channels = field, shot, channels
        self._storage, size = field.field.pool.storage, shot.camera.size
        check_result_fits(_BYTES_PER_PIXEL * math.prod(size), field.device, "That picture")
        self.bundle, self.is_lit = Bundle(shot, field.device), shot.mode == "lit"
        self.lamp = Lamp(field, field if field.is_normals else normals, shot, channels[0])
        self._want = Accumulators.MAXIMUM if shot.mode == "max" else Accumulators.TOTAL
        if field.is_normals and shot.mode == "mean":
            self._want = Accumulators.PRODUCTS
        self.opaque = self._opaque()
        self._seen = self.bundle.within(shot.region)
        self._spans = allocate((2, *size), torch.int32, field.device, 0)
        if self._seen is not None:
            self._spans[:, *self._seen[0]] = self._seen[1].spans
        self._samples_left = self._spans[1] - self._spans[0]
        if self.is_lit:
            self.hits = allocate(size, torch.int32, field.device, NO_HIT)
            self.surface = allocate((5, *size), torch.float32, field.device, math.nan)
            """What `Lamp.shade` gives."""
            self._shaded = self.hits.clone()
        else:
            self.totals = [ray_totals(self._storage.bricks, size, self._want, 0) for _ in channels]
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
        is_open = self._samples_left > 0
        return is_open & (self.hits == NO_HIT) if self.is_lit else is_open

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
                    self._shade()  # only now, since its samples may need the slots of that piece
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
        if self.is_lit:
            self.surface[0].masked_fill_(self.hits != NO_HIT, 1)

    def values(self) -> Tensor:
        """Give the maximum, the mean or the radiograph, shaped as a preview."""
        kernels, codec, mode = self._storage.kernels, self.field.field.codec, self.shot.mode
        if self._want is Accumulators.PRODUCTS:
            return kernels.principal_axes(self.totals[0].products, self.totals[0].count)[:3]
        if codec.is_directional:
            return torch.cat([each.maximum for each in self.totals])
        if mode == "radiograph":
            return self._sums().mul_(-self.mu).exp_().float()
        return torch.cat([kernels.decode(mode, t, codec.decoding) for t in self.totals]).squeeze(0)

    @property
    def mu(self) -> float:
        return fitted_mu(self._sums()) if self.shot.mu is None else self.shot.mu

    def _sums(self) -> Tensor:
        """Sum along the rays, with each sample weighted by the length that it stands for."""
        kernels, decoding = self._storage.kernels, self.field.field.codec.decoding
        sums = torch.cat([kernels.decode("sum", each, decoding) for each in self.totals])
        return sums.squeeze(0).mul_(float(np.linalg.norm(self.bundle.slope)))

    def _opaque(self) -> Limits:
        """Give the stored numbers up to which, and from which, a ray of the lit mode stops."""
        if self.field.is_normals:
            return math.inf, math.nan
        (zero, scale), (below, above) = self.field.field.codec.decoding, self.lamp.opaque
        with np.errstate(over="ignore"):
            return float(np.float32(below / scale + zero)), float(np.float32(above / scale + zero))

    def _pieces(self, sweep: Sweep) -> list[Region]:
        """Cut the region into what the pools can hold, with the nearest piece last."""
        axis, parts, signs = self.bundle.axis, [sweep.region], np.sign(self.shot.camera.forward)
        # The lit mode may never need what lies behind. Other modes finish part after part.
        axes = (axis, *other_axes(axis)) if self.is_lit else preview_axes(axis)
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
        near, far = self._in_front_of_hits(*seen).spans
        return bool((near < far).any())

    def _in_front_of_hits(self, place: Place, rays: Rays) -> Rays:
        if not self.is_lit:
            return rays
        (near, far), hits = rays.spans, self.hits[place]
        if rays.is_backward:
            return rays._replace(spans=torch.stack((torch.maximum(near, hits + 1), far)))
        stop = torch.minimum(far, hits).where(hits != NO_HIT, far)
        return rays._replace(spans=torch.stack((near, stop)))

    def _cast(self, sweep: Sweep, piece: Region) -> None:
        kernels, bricks = sweep.kernels, sweep.data.bricks
        for box, mask in masked_parts(sweep, piece, self.bundle.axis):
            for place, rays in self._bands(box):
                self._samples_left[place] -= rays.spans[1] - rays.spans[0]
                if self.is_lit:
                    rays = self._in_front_of_hits(place, rays)
                    hits = kernels.first_hits(bricks, rays, self._channels[0], self.opaque, mask)
                    self.hits[place] = hits.where(hits != NO_HIT, self.hits[place])
                    continue
                for channel, totals in zip(self._channels, self.totals, strict=True):
                    more = kernels.cast(bricks, rays, channel, self._want, mask)
                    totals.at((slice(None), *place)).absorb(more)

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

    def _shade(self) -> None:
        """Light the hits that are new."""
        if not self.is_lit:
            return
        at = rows, columns = (self.hits != self._shaded).nonzero().unbind(1)
        planes, step = self.hits[at], -1 if self.bundle.is_backward else 1
        entries = self._spans[1][at] - 1 if self.bundle.is_backward else self._spans[0][at]
        points = self.bundle.points(rows, columns, planes)
        before = points - points.new_tensor(step * self.bundle.slope)
        self.surface[:, rows, columns] = self.lamp.shade(points, before, planes == entries)
        self._shaded.copy_(self.hits)


def voxel_seen(subject: Subject) -> Shape | None:
    """Find what a camera of one pixel sees: the surface, or else the ray's largest value."""
    first, brightest = (
        Casting(replace(subject, shot=replace(subject.shot, mode=mode))) for mode in ("lit", "max")
    )
    if subject.shot.mode != "lit" and not subject.field.is_normals:
        brightest.run()
        first.opaque = math.nan, float(brightest.totals[0].maximum)
    first.run()
    return None if (plane := int(first.hits)) == NO_HIT else first.bundle.voxel(plane)
