"""`Projection`: the maximum, the mean or a radiograph of the voxels on each ray."""

import numpy as np
from torch import Tensor

from napari_brickpool.fields.normals import colour_vectors
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.interface import Rays
from napari_brickpool.kernels.totals import Accumulators, ray_totals
from napari_brickpool.model.casting import Look
from napari_brickpool.pool.statistics import fitted_mu
from napari_brickpool.raycast.casting import Casting, Subject
from napari_brickpool.raycast.colours import mapped
from napari_brickpool.raycast.rays import Place


class Projection(Casting):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._want = Accumulators.MAXIMUM if self.shot.mode == "max" else Accumulators.TOTAL
        if self.field.is_normals and self.shot.mode == "mean":
            self._want = Accumulators.PRODUCTS
        size = self.shot.camera.size
        self.totals = ray_totals(self._storage.bricks, size, self._channels, self._want, 0)

    @property
    def mu(self) -> float:
        return fitted_mu(self._sums()) if self.shot.mu is None else self.shot.mu

    def values(self) -> Tensor:
        """Give the picture's values, shaped as a preview."""
        if self._want is Accumulators.PRODUCTS:
            return self._storage.kernels.principal_axes(self.totals.products, self.totals.count)[:3]
        if self.field.is_normals:
            return self.totals.maximum
        if self.shot.mode == "radiograph":
            return self._sums().mul_(-self.mu).exp_().float()
        return self._decoded(self.shot.mode)

    def coloured(self, look: Look) -> Tensor:
        if self.field.is_normals:
            return colour_vectors(self.values(), look.colouring, self._storage.kernels)
        return mapped(self.values(), look.for_mode(self.shot.mode))

    def _follow(self, bricks: Bricks, place: Place, rays: Rays, mask: Bricks | None) -> None:
        more = self._storage.kernels.cast(bricks, rays, self._channels, self._want, mask)
        self.totals.at((slice(None), *place)).absorb(more)

    def _decoded(self, statistic: str) -> Tensor:
        decoding = self.field.field.codec.decoding
        return self._storage.kernels.decode(statistic, self.totals, decoding).squeeze(0)

    def _sums(self) -> Tensor:
        """Sum along the rays, with each sample weighted by the length that it stands for."""
        return self._decoded("sum").mul_(float(np.linalg.norm(self.bundle.stride)))
