"""`Field`: what a pool's bytes mean."""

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
from napari_brickpool.core.region import Roi, axis_index
from napari_brickpool.fields.normals import decode_normals
from napari_brickpool.kernels.interface import Accumulators, Decoding
from napari_brickpool.model.index_lists import Picked
from napari_brickpool.model.kinds import Kind, parse_kind
from napari_brickpool.model.statistics import (
    OF_AXES,
    Options,
    check_statistics,
    check_suits_normals,
)
from napari_brickpool.model.units import (
    DENSITY_UNIT,
    OF_VALUES,
    Calibration,
    Constants,
    Name,
    Triple,
)
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.offset_records import plain_unit
from napari_brickpool.pool.offsets import Cells, Map
from napari_brickpool.pool.previews import Previews, needs
from napari_brickpool.pool.sweep import Sweep

STORED_UNIT = "stored value"
_ON_THE_SHEET = 128
"""The byte of a signed distance of zero."""


class Field:
    """A pool's bytes, decoded. NaN stands for no data.

    Args:
        pool: The bytes. The field does not close it.
        kind: "normals", "gradient_magnitude", "signed_distance" or "scalar". None guesses.
        calibration: Real units for a scalar field of any kind. None takes the dataset's own.

    A scalar field of several channels keeps a channel axis: first, but last in a sample.
    """

    def __init__(
        self, pool: BrickPool, *, kind: str | None = None, calibration: Calibration | None = None
    ) -> None:
        if not isinstance(pool, BrickPool):
            raise BrickpoolError(f"A field needs a pool from `load`, not a {type(pool).__name__}.")
        if not isinstance(calibration, Calibration | None):
            raise BrickpoolError(f"{calibration!r} is no calibration. Give a `Calibration`.")
        self._pool = pool
        self._kind = pool._found.kind if kind is None else parse_kind(kind, pool.channels)
        if calibration is not None and self._kind is Kind.NORMALS:
            raise BrickpoolError("Normals are unit vectors. Leave the calibration out.")
        self._found = pool._found.of_kind(self._kind)
        if calibration is None and self._kind in OF_VALUES:
            calibration = self._constants.calibration(self._kind)
        self._calibration = calibration
        self._decoding = Decoding(
            zero=_ON_THE_SHEET if self._kind is Kind.SIGNED_DISTANCE else 0,
            scale=1.0 if calibration is None else float(calibration.scale),
        )

    @property
    def pool(self) -> BrickPool:
        return self._pool

    @property
    def kind(self) -> Kind:
        """Equal to the plain string that names it."""
        return self._kind

    @property
    def unit(self) -> str:
        """The unit of what `read` gives."""
        if self._calibration is not None:
            return self._calibration.unit
        if self._kind is Kind.NORMALS:
            return "unit vector"
        zero = self._decoding.zero
        return f"{STORED_UNIT} - {zero}" if zero else STORED_UNIT

    @property
    def voxel_size_um(self) -> Triple | None:
        """z, y, x, if the dataset says."""
        size = self._constants.known(Name.VOXEL)
        return None if size is None else size.zyx

    def read(self, roi: Roi = None) -> Tensor:
        """float32 `(dz, dy, dx)`, or `(3, dz, dy, dx)` z, y, x for normals."""
        return self._decoded(self._pool.read(roi))

    def sample(self, zyx: ArrayLike | Tensor, *, where: "Mask | None" = None) -> Tensor:
        """Values between voxels, as `BrickPool.sample` takes them: float32 `(...)`.

        Normals give `(..., 3)` z, y, x, interpolated through n nᵀ, so n and -n never cancel.
        Corners at which `where` has no data drop out too.
        """
        decoding = None if self._kind is Kind.NORMALS else self._decoding
        if (mask := pool_of(where)) is None:
            return self._pool._sample(zyx, decoding).squeeze(-1)
        return self._pool._sample_where(zyx, decoding, mask).squeeze(-1)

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
        """A decoded statistic along `axis`: float32 `(H, W)`, or int32 for "count".

        The options are those of `BrickPool.preview`, with `offset` and `mu` in the field's unit.
        For normals, "mean" is the `(3, H, W)` mean axis, "stdev" the spread about it in degrees,
        and "max", "min" and "sum" are those of the stored components, as the pool gives them.
        """
        names = check_statistics([statistic])
        options = Options(names, axis_index(axis), skip_no_data, slices, offset, cells, mu)
        previews = self._previews(options, roi, where, cancellable(progress, cancel, "The preview"))
        return self._finished(previews, statistic, is_corrected=offset is not None)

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
        """As `preview` for each, from one pass over the bricks. "brightest" takes one more."""
        names = check_statistics(statistics)
        options = Options(names, axis_index(axis), skip_no_data, slices, offset, cells, mu)
        previews = self._previews(options, roi, where, cancellable(progress, cancel, "The preview"))
        return {n: self._finished(previews, n, is_corrected=offset is not None) for n in names}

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
        """Which slice `preview("brightest")` shows, in voxels of the whole array."""
        options = Options(("brightest",), axis_index(axis), skip_no_data, slices, offset, cells)
        report = cancellable(progress, cancel, "The preview")
        index = self._previews(options, roi, where, report).index
        assert index is not None
        return index

    def spacing_um(self, density: Tensor) -> Tensor:
        """The distance between sheets, from what `read` or a "mean" preview gave."""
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

    def _sweeping(
        self, roi: Roi, where: "Mask | None", progress: Progress
    ) -> AbstractContextManager[Sweep]:
        return self._pool._sweeping(roi, pool_of(where), progress)

    def _previews(
        self, options: Options, roi: Roi, where: "Mask | None", progress: Progress
    ) -> Previews:
        names = options.statistics
        if self._kind is not Kind.NORMALS:
            want = needs(names) and needs(names) | Accumulators.COUNT
        else:
            check_suits_normals(options)
            want = needs(name for name in names if name not in OF_AXES)
            if set(names) & set(OF_AXES):
                want |= Accumulators.PRODUCTS | Accumulators.COUNT
        with self._sweeping(roi, where, progress) as sweep:
            unit = plain_unit(self.unit, self._kind)
            return Previews(sweep, options, want, self._decoding, unit)

    def _finished(self, previews: Previews, name: str, *, is_corrected: bool) -> Tensor:
        if name == "count":
            return (previews.corrected(name) if is_corrected else previews.totals.count)[0]
        if self._kind is not Kind.NORMALS:
            return (previews.corrected if is_corrected else previews.decoded)(name).squeeze(0)
        if name not in OF_AXES:
            return previews.stored(name)
        return previews.axes[:3] if name == "mean" else previews.axes[3].clone()

    @cached_property
    def _constants(self) -> Constants:
        for problem in self._found.constants.problems:
            warnings.warn(problem, stacklevel=4)
        return self._found.constants

    @property
    def _has_spacing(self) -> bool:
        return self._kind is Kind.GRADIENT_MAGNITUDE and self._base_voxel_um is not None

    @property
    def _base_voxel_um(self) -> float | None:
        """None unless the values are windings per base voxel, and that voxel is a cube."""
        size, scale = self.voxel_size_um, self._constants.known(Name.BASE_SCALE)
        if self.unit != DENSITY_UNIT or size is None or scale is None:
            return None
        sides = [side / count for side, count in zip(size, scale.zyx, strict=True)]
        return sides[2] if math.isclose(min(sides), max(sides), rel_tol=0.02) else None

    @property
    def _channel_names(self) -> list[str]:
        is_normals, channels = self._kind is Kind.NORMALS, range(self._pool.channels)
        return [f"n{'xyz'[each]}" if is_normals else f"channel {each}" for each in channels]

    @cached_property
    def _byte_values(self) -> Tensor:
        zero, scale = self._decoding
        values = [math.nan, *(scale * (byte - zero) for byte in range(1, 256))]
        return torch.tensor(values, dtype=torch.float32, device=self._pool.device)

    def _decoded(self, stored: Tensor) -> Tensor:
        check_result_fits(stored.numel() * 8, stored.device, "Decoding that read")
        if self._kind is Kind.NORMALS:
            return decode_normals(stored)
        zero, scale = self._decoding
        if len(stored) == 1:
            return self._pool._choice.kernels.look_up(stored, self._byte_values)
        return stored.float().sub_(zero).mul_(scale).masked_fill_(stored.amax(0) == 0, math.nan)


Mask = BrickPool | Field
"""Voxels at which it has no data are skipped."""


def pool_of(mask: Mask | None) -> BrickPool | None:
    return mask.pool if isinstance(mask, Field) else mask


def check_field(field: Field) -> Field:
    if not isinstance(field, Field):
        raise BrickpoolError(f"Expected a field, not a {type(field).__name__}. Give `Field(pool)`.")
    return field
