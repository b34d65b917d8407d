"""A field as the sheet tools sample it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.fields.field import Field, Mask, check_field
from napari_brickpool.kernels.constants import PRODUCT_SCALE
from napari_brickpool.model.units import Name, Triple


@dataclass(frozen=True)
class Sampler:
    field: Field
    where: Mask | None = None
    ratio: Triple = (1, 1, 1)
    """The field's own voxels for each of the voxels that points count in."""

    def __post_init__(self) -> None:
        check_field(self.field)

    @property
    def device(self) -> torch.device:
        return self.field.pool.device

    @property
    def is_normals(self) -> bool:
        return self.field.kind.is_directional

    @property
    def sides(self) -> NDArray[np.float64]:
        """The relative sides of those voxels. They matter, as normals are directions in space."""
        constants = self.field.constants
        size = constants.known(Name.VOXEL) or constants.known(Name.BASE_SCALE)
        sides = np.multiply(size.zyx if size else 1.0, self.ratio)
        return np.asarray(sides / sides.max())

    @property
    def sides_in_shortest(self) -> NDArray[np.float64]:
        """The same sides, with the shortest as 1. The solvers count their lengths so."""
        return np.asarray((sides := self.sides) / sides.min())

    def __call__(self, points: Tensor) -> Tensor:
        """Sample `(..., 3)` points, and give `(..., C)` values, also for one channel."""
        if self.ratio != (1, 1, 1):
            points = points * points.new_tensor(self.ratio)
        values = self.field.sample(points, where=self.where)
        return values if values.ndim == points.ndim else values[..., None]

    def as_stored(self) -> "Sampler":
        return replace(self, field=self.field.as_stored())

    def mean_axis(self, normals: Tensor) -> Tensor:
        """Reduce `(n, H, W, 3)` normals to `(4, H, W)`: z, y, x and the spread in degrees."""
        z, y, x = normals.nan_to_num().unbind(-1)
        pairs = (x, x), (y, y), (x, y), (x, z), (y, z)
        products = torch.stack([(a * b * PRODUCT_SCALE).round_().long().sum(0) for a, b in pairs])
        valid = (~normals[..., 0].isnan()).sum(0, keepdim=True, dtype=torch.int32)
        return self.field.pool.storage.kernels.principal_axes(products, valid)

    def degrees_off(self, points: Tensor, normals: Tensor) -> Tensor:
        """Give the angles, from 0 to 90, between a surface's `normals` and the stored ones."""
        self.check_normals("The angle to a surface")
        own = normals.float()
        return degrees_between(own / own.new_tensor(self.sides), self(points))

    def check_normals(self, work: str) -> None:
        if not self.is_normals:
            raise BrickpoolError(f"{work} needs normals, and this is {self.field.kind.label}.")


def degrees_between(first: Tensor, second: Tensor) -> Tensor:
    """Give the angles between axes, which need not have unit length."""
    sine, cosine = torch.linalg.cross(first, second).norm(dim=-1), (first * second).sum(-1).abs()
    return torch.atan2(sine, cosine).rad2deg_()


def precise(values: Any, device: torch.device) -> Tensor:
    """Make a float64 tensor, or float32 on MPS, which has no float64."""
    dtype = torch.float32 if device.type == "mps" else torch.float64
    return torch.as_tensor(values, dtype=dtype, device=device)
