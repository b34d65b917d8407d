"""`Surfaces`: the first opaque voxel on each ray, under a lamp."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.region import Shape, triple
from napari_brickpool.fields.normals import colour_vectors
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.constants import NO_HIT
from napari_brickpool.kernels.interface import Rays
from napari_brickpool.kernels.tensors import allocate
from napari_brickpool.model.casting import Look
from napari_brickpool.model.results import Limits
from napari_brickpool.raycast.casting import Casting, Subject
from napari_brickpool.raycast.colours import mapped
from napari_brickpool.raycast.lighting import Lamp, hollows
from napari_brickpool.raycast.projection import Projection
from napari_brickpool.raycast.rays import Place

_DARKEST = 90
"""A surface of a darker colour could not be told from the background."""
_UNKNOWN = 200, 200, 200, 255
"""The colour of a surface that has no normal, or no value yet."""


class Surfaces(Casting):
    def __init__(self, subject: Subject, opaque: Limits | None = None) -> None:
        """`opaque` gives stored numbers, and takes the place of the shot's threshold."""
        super().__init__(subject)
        field, size = self.field, self.shot.camera.size
        normals = field if field.is_normals else subject.normals
        self._lamp = Lamp(field, normals, self.shot, self._channels[0])
        self._opaque = opaque or self._stored_limits()
        self.hits = allocate(size, torch.int32, field.device, NO_HIT)
        self._shaded = self.hits.clone()
        self._surface = allocate((5, *size), torch.float32, field.device, math.nan)
        """What `Lamp.shade` gives."""

    @property
    def lacking(self) -> Tensor:
        return super().lacking & (self.hits == NO_HIT)

    @property
    def depths(self) -> Tensor:
        return self.bundle.depths(self.hits)

    def coloured(self, look: Look) -> Tensor:
        light, values, normals = self._surface[0], self._surface[1], self._surface[2:]
        if self._lamp.normals is None:
            rgba = mapped(values, look)
        else:
            rgba = colour_vectors(normals, look.colouring, self._storage.kernels)
        rgba = rgba.where(rgba[..., 3:] > 0, rgba.new_tensor(_UNKNOWN))
        rgba[..., :3] += _DARKEST - rgba[..., :3].amax(-1, keepdim=True).clamp_(max=_DARKEST)
        light = (light.nan_to_num(1) * hollows(self.depths, self.shot)).nan_to_num_()
        shares = torch.stack((light, light, light, (self.hits != NO_HIT).float()), -1)
        return shares.mul_(rgba).round_().byte()

    def _stored_limits(self) -> Limits:
        """Give the stored numbers up to which, and from which, a ray stops."""
        if self.field.is_normals:
            return math.inf, math.nan
        (zero, scale), (below, above) = self.field.field.codec.decoding, self._lamp.opaque
        with np.errstate(over="ignore"):
            return float(np.float32(below / scale + zero)), float(np.float32(above / scale + zero))

    def _still_needed(self, place: Place, rays: Rays) -> Rays:
        near, far = rays.spans
        return rays._replace(spans=torch.stack((near, torch.minimum(far, self.hits[place]))))

    def _follow(self, bricks: Bricks, place: Place, rays: Rays, mask: Bricks | None) -> None:
        hits = self._storage.kernels.first_hits(bricks, rays, self._channels[0], self._opaque, mask)
        self.hits[place] = torch.minimum(self.hits[place], hits)

    def _finish_piece(self) -> None:
        """Light the hits that are new."""
        at = rows, columns = (self.hits != self._shaded).nonzero().unbind(1)
        ticks = self.hits[at]
        points, voxels = self.bundle.positions(rows, columns, ticks)
        is_face = ticks == self._spans[0][at]
        before = self.bundle.positions(rows, columns, ticks - 1)[1]
        self._surface[:, rows, columns] = self._lamp.shade(points, voxels, before, is_face)
        self._shaded.copy_(self.hits)


def casting_of(subject: Subject) -> Casting:
    return Surfaces(subject) if subject.shot.mode == "lit" else Projection(subject)


def voxel_seen(subject: Subject) -> Shape | None:
    """Find what a camera of one pixel sees: the surface, or else the ray's largest value."""
    lit, brightest = (replace(subject, shot=replace(subject.shot, mode=m)) for m in ("lit", "max"))
    opaque = None
    if subject.shot.mode != "lit" and not subject.field.is_normals:
        (projection := Projection(brightest)).run()
        opaque = math.nan, float(projection.totals.maximum)
    (first := Surfaces(lit, opaque)).run()
    if int(tick := first.hits[0]) == NO_HIT:
        return None
    pixel = torch.zeros_like(tick, dtype=torch.int64)
    return triple(first.bundle.positions(pixel, pixel, tick)[1][0].tolist())
