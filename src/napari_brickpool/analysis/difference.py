"""`Difference`: a volume that is computed from the pools of two runs as it is read."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.io.axes import Arrangement
from napari_brickpool.io.sidecar.meta import grid_shape
from napari_brickpool.io.volume import Volume
from napari_brickpool.kernels.tensors import as_values
from napari_brickpool.model.comparison import NAN_BITS, ONLY_A, ONLY_B
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.pager import PoolClosed
from napari_brickpool.sources.derivation import difference_brick, stored_by_any
from napari_brickpool.sources.inputs import inputs_of

_VOXELS_AT_ONCE = 2**19
"""Many threads read at once, so their temporaries are kept small."""


class Difference(Volume):
    """b - a, or the degrees between normals, over `region`. It is computed on `device`."""

    def __init__(
        self, name: str, a: MaskedField, b: MaskedField, region: Region, device: torch.device
    ) -> None:
        source, codec = a.field.pool.storage.source, a.field.codec
        channels = 1 if codec.is_directional else source.channels
        axes = Arrangement((0, 1, 2, 3), channel=0, names=source.axis_names)
        super().__init__(name, None, (channels, *source.shape), np.float32, axes)
        self._device, self.runs = device, [a, b]
        """Clear this once nothing more will be read, so that the runs can be freed."""
        self.names = list(source.channel_names) if channels > 1 else [None]
        self.inputs = tuple(inputs_of(pool.storage.source for pool in a.pools + b.pools))
        self.chunk = self.brick = brick = difference_brick(source)
        self.fill_value = to_host(self._computed(None, slice(None))).flat[0]
        self._present = np.zeros(grid_shape(self.shape, brick), bool)
        stored = stored_by_any(a.sources + b.sources, region, brick)
        self._present[region.in_bricks(brick).slices] = stored

    def present(self, channel: int) -> NDArray[np.bool_]:
        return self._present

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        (first, last), width = (
            region.ends[2],
            max(_VOXELS_AT_ONCE // math.prod(region.shape[:2]), 1),
        )
        parts = (region.along(2, x, min(x + width, last)) for x in range(first, last, width))
        try:
            return np.concatenate([to_host(self._computed(each, channels)) for each in parts], 3)
        except PoolClosed as error:  # which would pass for this pool's own end, and be ignored
            raise BrickpoolError(
                f"The {self.label} is computed from its two runs as it is needed, and one of them "
                "or its mask is closed. Load both, and compare them again."
            ) from error

    def _computed(self, region: Region | None, channels: slice) -> Tensor:
        first, second = (run.field.codec for run in self.runs)
        if first.is_directional:
            a, b = (run.values(region).to(self._device) for run in self.runs)
            return _marked(_degrees_between(a, b)[None], a[:1], b[:1])
        a, b = (
            as_values(run.stored(region), run.field.codec.format)[channels].to(self._device)
            for run in self.runs
        )
        if first.decoding == second.decoding:  # so that equal changes give equal values
            change = (b - a).masked_fill_(a == b, 0).mul_(first.decoding.scale)
        else:
            a = a.double().sub_(first.decoding.zero).mul_(first.decoding.scale)
            b = b.double().sub_(second.decoding.zero).mul_(second.decoding.scale)
            change = (b - a).masked_fill_(a == b, 0).float()
        return _marked(change, a, b)


def _degrees_between(a: Tensor, b: Tensor) -> Tensor:
    """Measure between unit axes by their two chords, which is exact for equal vectors."""
    chords = [each.square_().sum(0).sqrt_() for each in (a - b, a + b)]
    return torch.minimum(*chords).atan2_(torch.maximum(*chords)).mul_(360 / math.pi)


def _marked(change: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Write the NaN that says which run has data. It goes as an integer, which keeps its bits."""
    lacks_a, lacks_b, bits = a.isnan(), b.isnan(), change.view(torch.int32)
    bits.masked_fill_(lacks_b, NAN_BITS + ONLY_A).masked_fill_(lacks_a, NAN_BITS + ONLY_B)
    return bits.masked_fill_(lacks_a & lacks_b, NAN_BITS).view(torch.float32)
