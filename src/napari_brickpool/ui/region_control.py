"""The z, y and x ranges, linked both ways to a rectangle in the viewer."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from magicgui.widgets import Container, PushButton

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.region import AXES, Region, format_shape
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.ui.controls import RangeControl, row, tighten
from napari_brickpool.ui.rectangle import Range, RegionRectangle, compile_shapes
from napari_brickpool.ui.scene import Scene
from napari_brickpool.ui.worker import Worker

_DRAW = "Draw y, x"


class RegionControl:
    def __init__(self, scene: Scene, on_change: Callable[[], object]) -> None:
        self._on_change = on_change
        self._placement: Placement | None = None
        self.ranges = [RangeControl(name, self._on_edited) for name in AXES]
        self.draw = PushButton(text=_DRAW, tooltip="Drag a rectangle over a map of the bricks")
        self.draw.native.setCheckable(True)
        self.draw.native.toggled.connect(self._on_draw_toggled)
        self.whole = PushButton(text="Whole volume")
        self.whole.clicked.connect(self._on_whole)
        rows = [*(each.widget for each in self.ranges), row(self.draw, self.whole, caption="")]
        self.widget: Container[Any] = tighten(Container(widgets=rows, labels=False))
        native = self.widget.native
        self.rectangle = RegionRectangle(native, scene, self._on_drawn, self.stop_drawing)
        self._compiler = Worker(native, self._show_rectangle, self._show_rectangle)

    @property
    def busy(self) -> bool:
        return self._compiler.busy

    def region_for(self, placement: Placement) -> Region:
        """What the controls say. A new frame resets them to all of it."""
        previous, self._placement = self._placement, placement
        if previous is None or previous.frame != placement.frame:
            for control, side in zip(self.ranges, placement.frame, strict=True):
                control.reset(0, side)
        if previous != placement:
            self._move_rectangle()
        return self._region(placement)

    def set(self, region: Region) -> None:
        for control, low, high in zip(self.ranges, region.start, region.stop, strict=True):
            control.set(low, high)
        self._move_rectangle()

    def forget_frame(self) -> None:
        self.stop_drawing()
        self._placement = None

    def stop_drawing(self) -> None:
        self.draw.native.setChecked(False)

    def _region(self, placement: Placement) -> Region:
        roi = [slice(*control.value) for control in self.ranges]
        volume = f"the volume ({format_shape(placement.frame)} voxels)"
        return Region.whole(placement.frame).select(roi, volume)

    def _move_rectangle(self) -> None:
        if self._placement is not None:
            with suppress(BrickpoolError):  # the panel reports it; the rectangle stays put
                self.rectangle.update(self._placement, self._region(self._placement))

    def _on_edited(self) -> None:
        self._move_rectangle()
        self._on_change()

    def _on_whole(self) -> None:
        for control in self.ranges:
            control.set(*control.bounds)
        self._on_edited()

    def _on_draw_toggled(self, is_on: bool) -> None:
        self.draw.text = "Preparing…" if is_on else _DRAW
        if is_on:
            self._compiler.submit(compile_shapes)
        else:
            self._compiler.drop()
            self.rectangle.hide()

    def _show_rectangle(self, outcome: object) -> None:
        self.draw.text = _DRAW
        if self._placement is None:
            self.stop_drawing()
        else:
            self.rectangle.show(self._placement, Region.whole(self._placement.frame))
            self._move_rectangle()

    def _on_drawn(self, y: Range, x: Range) -> None:
        for control, ends in zip(self.ranges[1:], (y, x), strict=True):
            control.set(*(min(max(end, 0), control.bounds[1]) for end in ends))
        self._on_edited()
