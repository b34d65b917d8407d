"""Contrast limits that suit some values, found with only a sample leaving the device."""

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.analysis.picture import Contrast
from napari_brickpool.pool.devices import to_host

_SAMPLE_SIZE = 20_000
_PERCENTILES = (0.5, 99.5)
_SCATTER = 2_654_435_761
"""A large prime. A plain stride could fall in step with the rows."""


def fit_contrast(values: Tensor, *, centred: bool = False) -> Contrast:
    """NaN is left out. `centred` puts 0 in the middle."""
    sample = values.masked_select(~values.isnan())
    if not len(sample):
        return Contrast((0, 1), (0, 1))
    low, high = (float(end) for end in sample.aminmax())
    if len(sample) > _SAMPLE_SIZE:
        sample = sample[torch.arange(_SAMPLE_SIZE, device=sample.device) * _SCATTER % len(sample)]
    dim, bright = map(float, np.percentile(to_host(sample), _PERCENTILES))
    if dim == bright:
        dim, bright = low, high
    if dim == bright:
        margin = max(abs(dim) / 100, 1)
        dim, bright = dim - margin, bright + margin
    if centred:
        bright = max(-dim, bright)
        dim = -bright
    return Contrast((dim, bright), (min(low, dim), max(high, bright)))
