"""Colour what a `Casting` has found."""

import math

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.analysis.contrast import contrast_of_changes
from napari_brickpool.analysis.rendering import scattered_values, slice_contrasts
from napari_brickpool.fields.field import Field
from napari_brickpool.fields.normals import colour_vectors
from napari_brickpool.kernels.constants import NO_HIT
from napari_brickpool.model.casting import Look
from napari_brickpool.model.results import Picture, colours_of
from napari_brickpool.raycast.casting import Casting
from napari_brickpool.raycast.lighting import hollows

_DARKEST = 90
"""A surface of a darker colour could not be told from the background."""
_UNKNOWN = 200, 200, 200, 255
"""The colour of a surface that has no normal, or no value yet."""
_LEAST_CHANGE = 1e-30


def usual_look(field: Field) -> Look:
    """Give the contrast and the colours with which the field's first layer starts."""
    contrast, colormap = slice_contrasts(field)[0], field.codec.colormaps[0] or "gray"
    if (about := field.found.derivation) is not None and about.change:  # so that noise stays pale
        sizes = scattered_values(field)[0].abs()
        step = float(sizes.where(sizes > 0, math.inf).min().nan_to_num_(posinf=_LEAST_CHANGE))
        contrast = contrast_of_changes(sizes, step, is_exact=True, centred=field.codec.is_centred)
    return Look(contrast.limits, colours_of(Picture("", np.empty(0), colormap, contrast)).tobytes())


def depths_of(casting: Casting) -> Tensor:
    """Give the float32 depth of each pixel's surface, or NaN where it shows none."""
    return casting.bundle.depths(casting.hits).masked_fill_(casting.hits == NO_HIT, math.nan)


def coloured(casting: Casting, look: Look) -> Tensor:
    """Give uint8 `(H, W, 4)`, which is transparent where the rays have met nothing."""
    kernels = casting.field.field.pool.storage.kernels
    if not casting.is_lit:
        values = casting.values()
        if casting.field.is_normals:
            return colour_vectors(values, look.colouring, kernels)
        return _mapped(values, look.for_mode(casting.shot.mode))
    light, values, normals = casting.surface[0], casting.surface[1], casting.surface[2:]
    if casting.lamp.normals is None:
        rgba = _mapped(values, look)
    else:
        rgba = colour_vectors(normals, look.colouring, kernels)
    rgba = rgba.where(rgba[..., 3:] > 0, rgba.new_tensor(_UNKNOWN))
    rgba[..., :3] += _DARKEST - rgba[..., :3].amax(-1, keepdim=True).clamp_(max=_DARKEST)
    light = (light * hollows(depths_of(casting), casting.shot)).nan_to_num_()
    shares = torch.stack((light, light, light, (casting.hits != NO_HIT).float()), -1)
    return shares.mul_(rgba).round_().byte()


def _mapped(values: Tensor, look: Look) -> Tensor:
    low, high = look.limits
    shades = (values - low).mul_(255 / (high - low)).clamp_(0, 255).add_(1.5).nan_to_num_(0)
    words = torch.from_numpy(np.append(np.int32(0), look.colours.view(np.int32))).to(values.device)
    return words[shades.int()][..., None].view(torch.uint8)
