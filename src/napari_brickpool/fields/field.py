"""`Field`: a pool's voxels, decoded into values with units."""

import math
import threading
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Roi
from napari_brickpool.fields.codecs import codec_for
from napari_brickpool.kernels.interface import Decoding
from napari_brickpool.model.index_lists import Picked
from napari_brickpool.model.kinds import CHANNEL_NAMES, Kind, parse_kind
from napari_brickpool.model.statistics import Options, check_statistics
from napari_brickpool.model.units import (
    DENSITY_UNIT,
    OF_VALUES,
    Calibration,
    Constants,
    Name,
    Triple,
)
from napari_brickpool.pool.brick_pool import BrickPool, storage_of
from napari_brickpool.pool.offsets import Cells, Map, plain_unit
from napari_brickpool.pool.pool_volume import PoolVolume
from napari_brickpool.pool.running_sums import RunningSums
from napari_brickpool.pool.statistics import Previews
from napari_brickpool.pool.storage import Storage
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.sources.inputs import inputs_of


class Field:
    """Decodes a pool's voxels into float32 values with a unit. NaN stands for no data.

    Args:
        pool: A pool from `load`. The field does not close it.
        kind: "normals", "gradient_magnitude", "signed_distance" or "scalar". None guesses.
        calibration: Real units for a scalar field of any kind. None takes the dataset's own.

    A scalar field of several channels keeps a channel axis: first, but last in a sample.

    Example:
        >>> import napari_brickpool as bp
        >>> field = bp.Field(bp.load(bp.demo_folder(), field="normals"))
        >>> field.sample([[96.5, 224, 400]]).shape, field.preview("stdev").shape
        (torch.Size([1, 3]), torch.Size([448, 576]))
    """

    def __init__(
        self, pool: BrickPool, *, kind: str | None = None, calibration: Calibration | None = None
    ) -> None:
        if not isinstance(pool, BrickPool):
            raise BrickpoolError(f"A field needs a pool from `load`, not a {type(pool).__name__}.")
        if not isinstance(calibration, Calibration | None):
            raise BrickpoolError(f"{calibration!r} is no calibration. Give a `Calibration`.")
        self._pool = pool
        found = pool.storage.found
        self._kind = found.kind if kind is None else parse_kind(kind, pool.channels)
        self.found = found.of_kind(self._kind)
        if calibration is None and self._kind in OF_VALUES:
            calibration = self.constants.calibration(self._kind)
        self.codec = codec_for(self.found, pool.storage, calibration)

    @property
    def pool(self) -> BrickPool:
        return self._pool

    @property
    def kind(self) -> Kind:
        """The field's kind, which compares equal to its name as a string."""
        return self._kind

    @property
    def unit(self) -> str:
        """The unit of what `read` gives."""
        return self.codec.unit

    @property
    def voxel_size_um(self) -> Triple | None:
        """The voxel's z, y, x size in µm, or None if the dataset does not state it."""
        size = self.constants.known(Name.VOXEL)
        return None if size is None else size.zyx

    def read(self, roi: Roi = None) -> Tensor:
        """Read a region as float32 `(dz, dy, dx)`, or `(3, dz, dy, dx)` z, y, x for normals."""
        return self.codec.decode(self._pool.read(roi))

    def sample(self, zyx: ArrayLike | Tensor, *, where: "Mask | None" = None) -> Tensor:
        """Interpolate float32 `(...)` values at `(..., 3)` positions, as `BrickPool.sample` does.

        Normals give `(..., 3)` z, y, x, interpolated through n nᵀ, so n and -n never cancel.
        Corners at which `where` has no data drop out too.
        """
        storage, codec = self._pool.storage, self.codec
        return storage.sample(zyx, codec.interpolation, codec.format, mask_storage(where)).squeeze(
            -1
        )

    def preview(
        self,
        statistic: str,
        *,
        axis: int | str = 0,
        roi: Roi = None,
        skip_no_data: bool = True,
        where: "Mask | None" = None,
        slices: Picked | None = None,
        offset: Map | None = None,
        cells: Cells | None = None,
        mu: float | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Tensor:
        """Compute a decoded statistic along `axis`: float32 `(H, W)`, or int32 for "count".

        The "sum" of 16-bit or float data is float64, so that a sum of integers stays exact.
        The options are those of `BrickPool.preview`, with `offset` and `mu` in the field's unit.
        For normals, "mean" is the `(3, H, W)` mean axis, "stdev" the spread about it in degrees,
        and "max", "min" and "sum" are those of the stored components, as the pool gives them.
        """
        names = check_statistics([statistic])
        options = Options(names, self.axis_index(axis), skip_no_data, slices, offset, cells, mu)
        previews = self.reduce(options, roi, where, cancellable(progress, cancel, "The preview"))
        return self.finish(previews, statistic, is_corrected=offset is not None)

    def previews(
        self,
        statistics: Iterable[str],
        *,
        axis: int | str = 0,
        roi: Roi = None,
        skip_no_data: bool = True,
        where: "Mask | None" = None,
        slices: Picked | None = None,
        offset: Map | None = None,
        cells: Cells | None = None,
        mu: float | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Tensor]:
        """Compute several statistics as `preview` does, in one pass. "brightest" takes another."""
        names = check_statistics(statistics)
        options = Options(names, self.axis_index(axis), skip_no_data, slices, offset, cells, mu)
        previews = self.reduce(options, roi, where, cancellable(progress, cancel, "The preview"))
        return {n: self.finish(previews, n, is_corrected=offset is not None) for n in names}

    def brightest_index(
        self,
        *,
        axis: int | str = 0,
        roi: Roi = None,
        skip_no_data: bool = True,
        where: "Mask | None" = None,
        slices: Picked | None = None,
        offset: Map | None = None,
        cells: Cells | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> int:
        """Give the index, in the whole array, of the slice that `preview("brightest")` shows."""
        options = Options(
            ("brightest",), self.axis_index(axis), skip_no_data, slices, offset, cells
        )
        report = cancellable(progress, cancel, "The preview")
        index = self.reduce(options, roi, where, report).index
        assert index is not None
        return index

    def spacing_um(self, density: Tensor) -> Tensor:
        """Convert densities from `read` or a "mean" preview to distances between sheets, in µm."""
        if self._kind is not Kind.GRADIENT_MAGNITUDE:
            raise BrickpoolError(
                f"Sheet spacing comes from the gradient magnitude, and this is {self._kind.label}."
            )
        if (size := self._base_voxel_um) is None:
            raise BrickpoolError(
                "Sheet spacing needs the voxel's size in µm, the base voxels per voxel, "
                "grad_mag_factor and grad_mag_encode_scale. Add the dataset's files that give "
                "them, or type them under Units… in the dock."
            )
        return size / torch.as_tensor(density)

    def __repr__(self) -> str:
        return f"<Field of {self._kind.label} ({self.unit}) over {self._pool!r}>"

    def as_stored(self) -> "Field":
        """Give the stored numbers as a scalar field, with the same voxels as no data."""
        other = Field(self._pool, kind=Kind.SCALAR)
        other.codec.format = self.codec.format
        return other

    def as_volume(self) -> PoolVolume:
        """Give the stored numbers of the loaded region, with their units, as `pack` reads them."""
        storage = self._pool.storage
        source, names = storage.source, CHANNEL_NAMES.get(self._kind, ())[: self._pool.channels]
        volume = PoolVolume(
            self.found.name, source, names or source.channel_names, self.codec.format
        )
        volume.storage, volume.constants = storage, self.constants
        volume.value_range, volume.inputs = source.value_range, tuple(inputs_of([source]))
        return volume

    def axis_index(self, axis: int | str) -> int:
        return self._pool.storage.axis_index(axis)

    def sweeping(
        self, roi: Roi, where: "Mask | None", progress: Progress
    ) -> AbstractContextManager[Sweep]:
        """Begin a walk over the pool, in which the field's own rule says what is no data."""
        return self._pool.storage.sweeping(roi, mask_storage(where), progress, self.codec.format)

    def reduce(
        self,
        options: Options,
        roi: Roi,
        where: "Mask | None",
        progress: Progress,
        running: RunningSums | None = None,
    ) -> Previews:
        """Make the pass over the bricks from which `finish` gives each statistic."""
        wanted, unit = self.codec.accumulators(options), plain_unit(self.unit, self._kind)
        with self.sweeping(roi, where, progress) as sweep:
            decoding = self.codec.interpolation or Decoding()
            return Previews(sweep, options, wanted, decoding, unit, running)

    def finish(self, previews: Previews, name: str, *, is_corrected: bool) -> Tensor:
        if name == "count":
            counts = previews.corrected(name) if is_corrected else previews.totals.count
            return counts.squeeze(0) if self.codec.format.is_float else counts[0]
        return self.codec.finish(previews, name, is_corrected=is_corrected)

    @cached_property
    def constants(self) -> Constants:
        """The numbers behind its units. The viewer replaces them with any that were typed in."""
        for problem in self.found.constants.problems:
            warnings.warn(problem, stacklevel=4)
        return self.found.constants

    @property
    def has_spacing(self) -> bool:
        return self._kind is Kind.GRADIENT_MAGNITUDE and self._base_voxel_um is not None

    @property
    def _base_voxel_um(self) -> float | None:
        """A base voxel's side, if it is a cube and the values are windings per base voxel."""
        size, scale = self.voxel_size_um, self.constants.known(Name.BASE_SCALE)
        if self.unit != DENSITY_UNIT or size is None or scale is None:
            return None
        sides = [side / count for side, count in zip(size, scale.zyx, strict=True)]
        return sides[2] if math.isclose(min(sides), max(sides), rel_tol=0.02) else None


Mask = BrickPool | Field
"""A `where` argument. Voxels at which the mask has no data are skipped."""


def pool_of(mask: Mask | None) -> BrickPool | None:
    return mask.pool if isinstance(mask, Field) else mask


def mask_storage(mask: Mask | None) -> Storage | None:
    return storage_of(pool_of(mask))


def check_field(field: Field) -> Field:
    if not isinstance(field, Field):
        raise BrickpoolError(f"Expected a field, not a {type(field).__name__}. Give `Field(pool)`.")
    return field
