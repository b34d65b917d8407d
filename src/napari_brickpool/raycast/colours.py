"""The colours that a 3-D picture gives to values."""

import math

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.analysis.contrast import contrast_of_changes
from napari_brickpool.analysis.rendering import scattered_values, slice_contrasts
from napari_brickpool.fields.field import Field
from napari_brickpool.model.casting import Look
from napari_brickpool.model.results import Picture, colours_of

_LEAST_CHANGE = 1e-30


def usual_look(field: Field) -> Look:
    """Give the contrast and the colours with which the field's first layer starts."""
    contrast, colormap = slice_contrasts(field)[0], field.codec.colormaps[0] or "gray"
    if (about := field.found.derivation) is not None and about.change:  # so that noise stays pale
        sizes = scattered_values(field)[0].abs()
        step = float(sizes.where(sizes > 0, math.inf).min().nan_to_num_(posinf=_LEAST_CHANGE))
        contrast = contrast_of_changes(sizes, step, is_exact=True, centred=field.codec.is_centred)
    return Look(contrast.limits, colours_of(Picture("", np.empty(0), colormap, contrast)).tobytes())


def mapped(values: Tensor, look: Look) -> Tensor:
    """Give uint8 `(..., 4)`, which is transparent for NaN."""
    low, high = look.limits
    shades = (values - low).mul_(255 / (high - low)).clamp_(0, 255).add_(1.5).nan_to_num_(0)
    words = torch.from_numpy(np.append(np.int32(0), look.colours.view(np.int32))).to(values.device)
    return words[shades.int()][..., None].view(torch.uint8)
