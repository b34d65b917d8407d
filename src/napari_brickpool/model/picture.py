"""A finished image on the host."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Limits = tuple[float, float]

CONTRAST_TAIL = 0.005
"""The share of values that contrast limits leave out at each end."""


@dataclass(frozen=True)
class Contrast:
    limits: Limits
    """Where nearly all values lie."""
    extremes: Limits

    def stretched(self, factor: float) -> "Contrast":
        ends = ((low * factor, high * factor) for low, high in (self.limits, self.extremes))
        return Contrast(*ends)


@dataclass(frozen=True)
class Picture:
    title: str
    """What it shows, such as "stdev (degrees)" or "max of stored nx"."""
    pixels: NDArray[Any]
    """float32 `(H, W)` with NaN for no data, or uint8 `(H, W, 4)`."""
    colormap: str | None
    """None for RGBA."""
    contrast: Contrast
    record: dict[str, Any] = field(default_factory=dict)
    """How it was made."""
    colours: NDArray[Any] | None = None
    """uint8 `(256, 4)`, in place of the colormap's."""


RGBA_CONTRAST = Contrast((0, 255), (0, 255))
