"""`Field`: what a pool's bytes mean."""

import math

from torch import Tensor

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.fields.normals import decode_normals
from napari_brickpool.kernels.interface import Want
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.statistics import NEEDS, check_statistic, unrounded
from napari_brickpool.region import Roi
from napari_brickpool.sources.calibration import Calibration
from napari_brickpool.sources.kinds import Kind, parse_kind

STORED_UNIT = "stored value"
_ON_THE_SHEET = 128
"""The byte of a signed distance of zero."""


class Field:
    """A pool's bytes, decoded. NaN stands for no data.

    Args:
        pool: The bytes. The field does not close it.
        kind: "normals", "gradient_magnitude", "signed_distance" or "scalar". None guesses.
        calibration: Real units for a scalar field of any kind.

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
        self._calibration = calibration
        self._scale = 1.0 if calibration is None else float(calibration.scale)
        self._zero = _ON_THE_SHEET if self._kind is Kind.SIGNED_DISTANCE else 0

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
        return f"{STORED_UNIT} - {self._zero}" if self._zero else STORED_UNIT

    def read(self, roi: Roi = None) -> Tensor:
        """float32 `(dz, dy, dx)`, or `(3, dz, dy, dx)` z, y, x for normals."""
        stored = self._pool.read(roi)
        check_result_fits(stored.numel() * 8, stored.device, "Decoding that read")
        if self._kind is Kind.NORMALS:
            return decode_normals(stored)
        values = stored.float()
        if self._zero or self._scale != 1:
            values.sub_(self._zero).mul_(self._scale)
        no_data = (stored if len(stored) == 1 else stored.amax(0)) == 0
        return values.masked_fill_(no_data, math.nan).squeeze(0)

    def preview(
        self,
        statistic: str,
        *,
        axis: int | str = 0,
        roi: Roi = None,
        skip_no_data: bool = True,
        where: "BrickPool | Field | None" = None,
    ) -> Tensor:
        """A decoded statistic along `axis`: float32 `(H, W)`, or int32 for "count".

        For normals, "mean" is the `(3, H, W)` mean axis, "stdev" the spread about it in degrees,
        and "max" and "sum" are those of the stored nx and ny, as the pool gives them.
        """
        check_statistic(statistic)
        mask = where.pool if isinstance(where, Field) else where
        if statistic == "count":
            return self._pool._totals(Want.COUNT, axis, roi, skip_no_data, mask).count[0]
        if self._kind is Kind.NORMALS:
            return self._preview_normals(statistic, axis, roi, skip_no_data, mask)

        totals = self._pool._totals(NEEDS[statistic] | Want.COUNT, axis, roi, skip_no_data, mask)
        values = unrounded(statistic, totals)
        if self._zero and statistic != "stdev":
            values.sub_(totals.count * self._zero if statistic == "sum" else self._zero)
        if self._scale != 1:
            values.mul_(self._scale)
        return values.float().masked_fill_(totals.count == 0, math.nan).squeeze(0)

    def __repr__(self) -> str:
        return f"<Field of {self._kind.label} ({self.unit}) over {self._pool!r}>"

    def _preview_normals(
        self, statistic: str, axis: int | str, roi: Roi, skip_no_data: bool, mask: BrickPool | None
    ) -> Tensor:
        if statistic in ("max", "sum"):
            return self._pool.preview(statistic, axis=axis, roi=roi, where=mask)
        if not skip_no_data:
            raise BrickpoolError(
                f"No data has no direction, so the {statistic} of normals always skips it. "
                "Leave skip_no_data out, or preview the pool's bytes."
            )
        totals = self._pool._totals(Want.PRODUCTS | Want.COUNT, axis, roi, True, mask)
        axes = self._pool._choice.kernels.principal_axes(totals.products, totals.count)
        return axes[:3] if statistic == "mean" else axes[3].clone()
