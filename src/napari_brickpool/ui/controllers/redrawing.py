"""Draw layers again as their bricks arrive."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from napari.layers import Image
from qtpy.QtCore import QTimer

from napari_brickpool.ui.layers.lazy_view import Purpose

if TYPE_CHECKING:
    from napari_brickpool.ui.layers.field_pixels import FieldPixels

_POLL_MS, _IDLE_POLL_MS = 30, 500
"""The second is for a read on another thread that ends after the last brick has come."""
_OVERVIEW_SECONDS = 2
"""While bricks keep coming, thumbnails and the 3-D view follow no more often."""


class Redrawing:
    """It polls, so that no loading thread touches Qt."""

    def __init__(
        self, layers: Callable[[], list[tuple[Image, "FieldPixels"]]], on_tick: Callable[[], None]
    ) -> None:
        self._layers, self._on_tick = layers, on_tick
        self._timer = QTimer(timeout=self._tick)
        self._overviews_drawn = 0.0

    @property
    def busy(self) -> bool:
        """Whether a plane on screen is still to change."""
        return any(
            pixels.loaded.is_reading_ahead or pixels.is_outdated(Purpose.PLANE)
            for _, pixels in self._layers()
        )

    def start(self) -> None:
        self._timer.start(_POLL_MS)

    def _tick(self) -> None:
        layers = self._layers()
        is_over = all(pixels.loaded.is_resident for _, pixels in layers)
        is_due = is_over or time.monotonic() - self._overviews_drawn > _OVERVIEW_SECONDS
        for layer, pixels in layers:
            if pixels.is_outdated(Purpose.PLANE) or (
                is_due and pixels.is_outdated(Purpose.OVERVIEW)
            ):
                pixels.awaited.clear()
                layer.refresh()
                self._overviews_drawn = time.monotonic()
        if not layers:
            self._timer.stop()
        elif is_over:
            self._timer.setInterval(_IDLE_POLL_MS)
        self._on_tick()
