"""Light the voxels at which rays have stopped, so that surfaces show their shape."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from napari_brickpool.model.casting import Shot
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.results import Limits
from napari_brickpool.sheets.sampler import Sampler

_CORNERS = 0.9 * np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)])
"""A tetrahedron around a hit. Its four samples give a gradient that noise disturbs little."""
_LAMP = -0.55, -0.4, -1
"""The way to the lamp as down, across and forward: it stands above and left of the viewer."""
_AMBIENT, _FROM_LAMP, _FROM_VIEWER = 0.22, 0.55, 0.33
_FACE_LIGHT = 0.5
"""A face of the region or the cut has this share of full light for sure, and reads as a slice."""
_HOLLOW_REACH, _HOLLOW_DEPTH, _DARKEST_HOLLOW = 8, 10, 0.3
"""A pixel that lies so deep behind those within reach is darkened. Both count voxels."""


@dataclass(frozen=True)
class Lamp:
    field: Sampler
    normals: Sampler | None
    """They count the voxels of `field`. If that is normals, it is `field` itself."""
    shot: Shot
    channel: int

    @property
    def opaque(self) -> Limits:
        """The values up to which, and from which, a voxel is opaque. NaN is no such limit."""
        field, threshold = self.field.field, self.shot.threshold
        if field.kind is Kind.SIGNED_DISTANCE:
            return threshold, math.nan
        is_change = field.codec.is_centred  # which counts in both directions
        return (-abs(threshold), abs(threshold)) if is_change else (math.nan, threshold)

    def _inwards(self, values: Tensor) -> Tensor:
        """Give how far values lie beyond the threshold, which is negative outside a sheet."""
        below, above = self.opaque
        return torch.fmax(below - values, values - above)

    def shade(self, points: Tensor, voxels: Tensor, before: Tensor, is_face: Tensor) -> Tensor:
        """Give `(5, N)` for hits: the light, the value, and the stored normal's z, y and x.

        Each ray enters its voxel at its point, from the voxel `before`. `is_face` says whether the
        region or the cut begins there.
        """
        low, high = points.new_tensor(self.shot.region.ends).T
        sides, last = points.new_tensor(self.field.sides), high - 1
        if self.field.is_normals:  # on a voxel's centre a sample has data wherever the voxel has
            inside = voxels.float()
        else:  # the faces of voxels would show as stairs
            inside = points.where(is_face[:, None], self._on_threshold(points))
        inside = inside.clamp(low, last)
        stored = torch.full_like(points, math.nan) if self.normals is None else self.normals(inside)
        values, normals = stored[:, 0], stored
        if not self.field.is_normals:
            values, gradient = self._values(inside, is_face, low, last)
            normals = stored.where(~stored.isnan(), gradient / sides)
        is_outside = (before < low) | (before >= high)
        cut = points.new_tensor(self.shot.cut.normal if self.shot.cut else self.shot.camera.forward)
        faces = is_outside.float().where(is_outside.any(1, keepdim=True), cut / sides)
        normals = normalize(faces.where(is_face[:, None], normals.nan_to_num()), dim=1)
        axes = self.shot.camera.axes * self.field.sides
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        ways = _FROM_LAMP / np.linalg.norm(_LAMP) * (_LAMP @ axes), _FROM_VIEWER * axes[2]
        # A sheet has two sides, and a normal no sign.
        lamp, viewer = ((normals * points.new_tensor(way)).sum(1).abs_() for way in ways)
        light = (lamp + viewer + _AMBIENT).clamp_(max=1)
        light = (_FACE_LIGHT + (1 - _FACE_LIGHT) * light).where(is_face, light)
        return torch.cat((light[None], values[None], stored.T))

    def _on_threshold(self, points: Tensor) -> Tensor:
        """Move points along their rays to where the interpolated values cross the threshold."""
        forward = self.shot.camera.forward
        stride = points.new_tensor(forward / np.abs(forward).max())
        before = points - stride / 2
        pair = self.field(torch.stack((before, before + stride)))[..., self.channel]
        first, second = self._inwards(pair)
        shares = torch.div(first, first - second).nan_to_num_(1).clamp_(0, 1.5)
        return before + shares[:, None] * stride

    def _values(
        self, points: Tensor, is_face: Tensor, low: Tensor, high: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Give the value that colours each hit, and the `(N, 3)` gradient there."""
        corners = points.new_tensor(_CORNERS)
        around = torch.cat(((points + corners[:, None]).clamp_(low, high), points[None]))
        inwards = self._inwards(values := self.field(around)[..., self.channel])
        deepest, index = inwards.nan_to_num(-math.inf).max(0)
        inwards = inwards.where(~inwards.isnan(), -deepest.abs())  # no data counts as air
        gradient = (inwards[:4, :, None] * corners[:, None]).sum(0)
        scale = gradient.abs().amax(1, keepdim=True)  # its square may not fit in a float
        # A surface's own value is the threshold everywhere, so it takes that of what lies behind.
        index.masked_fill_(is_face & ~values[4].isnan(), 4)
        return values.gather(0, index[None])[0], gradient / scale


def hollows(depths: Tensor, shot: Shot) -> Tensor:
    """Give the share of light that reaches each pixel. It is low in the gaps between sheets."""
    pixel, _, voxels = np.linalg.norm(shot.camera.axes, axis=1)
    reach = int(np.clip(round(_HOLLOW_REACH / pixel), 1, 24))
    sums = torch.stack((depths.nan_to_num(), depths.isfinite().float()))
    for side in ((2 * reach + 1, 1), (1, 2 * reach + 1)):
        sums = avg_pool2d(sums, side, 1, (side[0] // 2, side[1] // 2))
    behind = (depths - sums[0] / sums[1]).mul_(voxels / _HOLLOW_DEPTH).clamp_(0, 1)
    return 1 - (1 - _DARKEST_HOLLOW) * behind
