"""Codecs: how each kind of field turns stored voxels into values, statistics and colours.

A new kind is a member of `Kind`, and an entry in `_CODECS`.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.fields.normals import colour_bytes, decode_normals
from napari_brickpool.kernels.interface import Decoding
from napari_brickpool.kernels.tensors import as_values
from napari_brickpool.kernels.totals import Accumulators
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO, Kind
from napari_brickpool.model.names import channel_titles
from napari_brickpool.model.results import Colouring
from napari_brickpool.model.statistics import OF_AXES, Options, check_suits_normals
from napari_brickpool.model.units import AS_STORED, Calibration
from napari_brickpool.model.voxel_format import VoxelFormat
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.offsets import STORED_BYTES
from napari_brickpool.pool.statistics import Previews, needs
from napari_brickpool.pool.storage import Storage
from napari_brickpool.sources.found_field import FoundField

_STORED_UNIT, _ORIGINAL_UNIT = "stored value", "original value"


class Codec(ABC):
    """Decodes the voxels of one pool, for one kind of field."""

    unit: str
    decoding: Decoding
    """Turns one stored number into a value, or into one component of a normal."""
    channel_names: list[str]
    colormap: str | None = None
    """The default colormap. None if the values are directions, which are drawn as RGBA."""
    is_directional = False
    """Whether the values are unit vectors, as for normals, rather than scalars."""
    is_centred = False
    """Whether 0 belongs in the middle of the colormap."""

    def __init__(
        self, storage: Storage, voxels: VoxelFormat, calibration: Calibration | None
    ) -> None:
        self._storage, self.format, self.calibration = storage, voxels, calibration
        self.colormaps = [self.colormap] * (1 if self.is_directional else storage.source.channels)
        """One for each layer that shows the field."""

    def decode(self, stored: Tensor) -> Tensor:
        """Turn `(C, ...)` stored voxels into float32 values, with NaN for no data."""
        check_result_fits(stored.numel() * 8, stored.device, "Decoding that read")
        return self._decode(stored)

    @abstractmethod
    def _decode(self, stored: Tensor) -> Tensor: ...

    @abstractmethod
    def pixels(self, stored: Tensor, channel: int, colouring: Colouring) -> Tensor:
        """Give what a layer shows of `(C, dz, dy, dx)` voxels: one channel's values, or RGBA."""

    @property
    @abstractmethod
    def interpolation(self) -> Decoding | None:
        """The `decoding` argument of the kernels' `sample`. None interpolates normals."""

    @abstractmethod
    def accumulators(self, options: Options) -> Accumulators:
        """Say what a preview must add up, or raise if it makes no sense for this kind."""

    @abstractmethod
    def finish(self, previews: Previews, statistic: str, *, is_corrected: bool) -> Tensor:
        """Turn what was added up into one statistic, other than the count."""

    def is_of_bytes(self, statistic: str) -> bool:
        """Whether a statistic is taken of the stored bytes, because the values have none."""
        return False

    def unit_of(self, statistic: str) -> str:
        return self.unit

    @property
    def unit_of_changes(self) -> str:
        """The unit of a difference of two values, in which a stored zero cancels."""
        return self.unit.removesuffix(f" - {self.decoding.zero}")


class ScalarCodec(Codec):
    colormap = "gray"
    zero = 0
    """The byte whose value is 0."""

    def __init__(
        self, storage: Storage, voxels: VoxelFormat, calibration: Calibration | None
    ) -> None:
        super().__init__(storage, voxels, calibration)
        source = storage.source
        uncalibrated = f"{_STORED_UNIT} - {self.zero}" if self.zero else _STORED_UNIT
        self.unit = calibration.unit if calibration else uncalibrated
        self.decoding = Decoding(self.zero, float(calibration.scale) if calibration else 1.0)
        if source.value_range and calibration in (None, AS_STORED):
            low, high = source.value_range
            self.unit, step = _ORIGINAL_UNIT, (high - low) / 254
            self.decoding = Decoding(1 - low / step, step)
        self.channel_names = channel_titles(source.channel_names)
        self.colormaps = [colour or self.colormap for colour in source.colours]

    def _decode(self, stored: Tensor) -> Tensor:
        if len(stored) == 1 and stored.dtype == torch.uint8:
            return self._storage.kernels.look_up(stored, self._byte_values)
        values, (zero, scale) = as_values(stored, self.format), self.decoding
        return (values if (zero, scale) == (0, 1) else self._scaled(values)).squeeze(0)

    def _scaled(self, values: Tensor) -> Tensor:
        return values.sub_(self.decoding.zero).mul_(self.decoding.scale)

    def pixels(self, stored: Tensor, channel: int, colouring: Colouring) -> Tensor:
        values = self.decode(stored)
        return values if values.ndim == 3 else values[channel].contiguous()

    @property
    def interpolation(self) -> Decoding:
        return self.decoding

    def accumulators(self, options: Options) -> Accumulators:
        wanted = needs(options.statistics)
        return wanted and wanted | Accumulators.COUNT

    def finish(self, previews: Previews, statistic: str, *, is_corrected: bool) -> Tensor:
        return (previews.corrected if is_corrected else previews.decoded)(statistic).squeeze(0)

    @cached_property
    def _byte_values(self) -> Tensor:
        zero, scale = self.decoding
        values = [math.nan if b == self.format.no_data else scale * (b - zero) for b in range(256)]
        return torch.tensor(values, dtype=torch.float32, device=self._storage.device)


class GradientMagnitudeCodec(ScalarCodec):
    colormap = "plasma"


class SignedDistanceCodec(ScalarCodec):
    colormap, is_centred, zero = "PiYG", True, 128


class DifferenceCodec(ScalarCodec):
    """The change from one run to another, which is stored in its own unit."""

    colormap, is_centred = "PiYG", True

    def _scaled(self, values: Tensor) -> Tensor:
        """A card's arithmetic would lose the bits by which a NaN says which run has data."""
        return values.where(values.isnan(), values * self.decoding.scale)


class AngleCodec(DifferenceCodec):
    colormap, is_centred = "viridis", False


class NormalsCodec(Codec):
    """Normals are axes: n and -n mean the same, so they are averaged through n nᵀ."""

    unit, is_directional = "unit vector", True
    decoding = Decoding(NORMAL_ZERO, 1 / NORMAL_UNIT)

    def __init__(
        self, storage: Storage, voxels: VoxelFormat, calibration: Calibration | None
    ) -> None:
        if calibration is not None:
            raise BrickpoolError("Normals are unit vectors. Leave the calibration out.")
        super().__init__(storage, voxels, calibration)
        self.channel_names = ["nx", "ny", "nz"][: storage.source.channels]

    def _decode(self, stored: Tensor) -> Tensor:
        return decode_normals(stored)

    def pixels(self, stored: Tensor, channel: int, colouring: Colouring) -> Tensor:
        return colour_bytes(stored, colouring, self._storage.kernels)

    @property
    def interpolation(self) -> None:
        return None

    def accumulators(self, options: Options) -> Accumulators:
        check_suits_normals(options)
        wanted = needs(filter(self.is_of_bytes, options.statistics))
        has_axes = set(options.statistics) & set(OF_AXES)
        return wanted | Accumulators.PRODUCTS | Accumulators.COUNT if has_axes else wanted

    def finish(self, previews: Previews, statistic: str, *, is_corrected: bool) -> Tensor:
        if self.is_of_bytes(statistic):
            return previews.stored(statistic)
        return previews.axes[:3] if statistic == "mean" else previews.axes[3].clone()

    def is_of_bytes(self, statistic: str) -> bool:
        return statistic not in OF_AXES

    def unit_of(self, statistic: str) -> str:
        units = {"mean": "unit z, y, x", "stdev": "degrees", "angle": "degrees"}
        return units.get(statistic, STORED_BYTES)


_CODECS: dict[Kind, type[Codec]] = {
    Kind.NORMALS: NormalsCodec,
    Kind.GRADIENT_MAGNITUDE: GradientMagnitudeCodec,
    Kind.SIGNED_DISTANCE: SignedDistanceCodec,
    Kind.SCALAR: ScalarCodec,
}
_CHANGES = {"difference": DifferenceCodec, "angle": AngleCodec}


def codec_for(found: FoundField, storage: Storage, calibration: Calibration | None) -> Codec:
    found.check_kind()
    if (about := found.derivation) is not None and about.change:
        own = calibration or Calibration(scale=1, unit=about.unit)
        return _CHANGES[about.change](storage, found.voxel_format, own)
    codec = _CODECS[found.kind](storage, found.voxel_format, calibration)
    if about is not None and about.unit and calibration is None:
        codec.unit = about.unit
    return codec
