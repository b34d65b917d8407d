"""`Field`: what a pool's bytes mean."""

import math
import threading
import warnings
from functools import cached_property

import torch
from torch import Tensor

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.fields.normals import decode_normals
from napari_brickpool.kernels.interface import Decoding, Totals, Want
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.statistics import NEEDS, check_statistic
from napari_brickpool.progress import Progress, cancellable
from napari_brickpool.region import Roi
from napari_brickpool.sources.calibration import Calibration
from napari_brickpool.sources.constants import OF_VALUES, Constants, Name, Triple
from napari_brickpool.sources.kinds import Kind, parse_kind

STORED_UNIT = "stored value"
_ON_THE_SHEET = 128
"""The byte of a signed distance of zero."""


class Field:
    """A pool's bytes, decoded. NaN stands for no data.

    Args:
        pool: The bytes. The field does not close it.
        kind: "normals", "gradient_magnitude", "signed_distance" or "scalar". None guesses.
        calibration: Real units for a scalar field of any kind. None takes the dataset's own.

    A scalar field of several channels keeps a leading channel axis in every result.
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

    def preview(
        self,
        statistic: str,
        *,
        axis: int | str = 0,
        roi: Roi = None,
        skip_no_data: bool = True,
        where: "BrickPool | Field | None" = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Tensor:
        """A decoded statistic along `axis`: float32 `(H, W)`, or int32 for "count".

        For normals, "mean" is the `(3, H, W)` mean axis, "stdev" the spread about it in degrees,
        and "max" and "sum" are those of the stored components, as the pool gives them.
        """
        check_statistic(statistic)
        mask = where.pool if isinstance(where, Field) else where
        pool, report = self._pool, cancellable(progress, cancel, "The preview")

        def totals(want: Want) -> Totals:
            return pool._totals(want, axis, roi, skip_no_data, mask, report)

        if statistic == "count":
            return totals(Want.COUNT).count[0]
        if self._kind is not Kind.NORMALS:
            sums = totals(NEEDS[statistic] | Want.COUNT)
            return pool._choice.kernels.decode(statistic, sums, self._decoding).squeeze(0)
        if statistic in ("max", "sum"):
            return pool._statistic(statistic, totals(NEEDS[statistic]))
        if not skip_no_data:
            raise BrickpoolError(
                f"No data has no direction, so the {statistic} of normals always skips it. "
                "Leave skip_no_data out, or preview the pool's bytes."
            )
        sums = totals(Want.PRODUCTS | Want.COUNT)
        axes = pool._choice.kernels.principal_axes(sums.products, sums.count)
        return axes[:3] if statistic == "mean" else axes[3].clone()

    def __repr__(self) -> str:
        return f"<Field of {self._kind.label} ({self.unit}) over {self._pool!r}>"

    @cached_property
    def _constants(self) -> Constants:
        for problem in self._found.constants.problems:
            warnings.warn(problem, stacklevel=4)
        return self._found.constants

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
