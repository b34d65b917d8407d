"""How stored steps become real units."""

import math
from dataclasses import dataclass
from numbers import Real

from napari_brickpool.core.errors import BrickpoolError


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """One step of a scalar field's byte is worth `scale` of `unit`."""

    scale: float
    unit: str

    def __post_init__(self) -> None:
        if not (isinstance(self.scale, Real) and 0 < self.scale < math.inf):
            raise BrickpoolError(
                f"A calibration's scale is {self.scale!r}. Give a positive, finite number."
            )


AS_STORED = Calibration(scale=1, unit="stored values")
