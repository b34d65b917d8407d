"""The z, y and x ranges, linked both ways to a rectangle in the viewer."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from magicgui.widgets import Container, PushButton

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Region, format_shape
from napari_brickpool.model.units import from_fit_z
from napari_brickpool.model.world import World
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.layers.rectangle import Range, RegionRectangle
from napari_brickpool.ui.napari_internals import compile_shapes
from napari_brickpool.ui.widgets.controls import RangeControl, row, tighten
from napari_brickpool.ui.worker import Worker

_DRAW = "Draw y, x"


class RegionControl:
    def __init__(self, scene: Scene, on_change: Callable[[], object]) -> None:
        self._on_change = on_change
        self._placement: Placement | None = None
        self.ranges = [RangeControl(name, self._on_edited) for name in AXES]
        self.fit_z = RangeControl("fit z", self._on_fit_z_edited)
        self.fit_z.widget.tooltip = "The same z range, in the voxels of the fitter and its files"
        self.fit_z.widget.visible = False
        self._fit_scale: float | None = None
        self.draw = PushButton(text=_DRAW, tooltip="Drag a rectangle over a map of the bricks")
        self.draw.native.setCheckable(True)
        self.draw.native.toggled.connect(self._on_draw_toggled)
        self.whole = PushButton(text="Whole volume")
        self.whole.clicked.connect(self._on_whole)
        controls = (self.fit_z, *self.ranges)
        rows = [*(each.widget for each in controls), row(self.draw, self.whole, caption="")]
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

    def set_units(self, world: World, fit_scale: float | None) -> None:
        if world != self.rectangle.world:
            self.stop_drawing()
            self.rectangle.world = world
        self._fit_scale = fit_scale
        self.fit_z.widget.visible = fit_scale is not None
        self._follow_z()

    def set(self, region: Region) -> None:
        for control, low, high in zip(self.ranges, region.start, region.stop, strict=True):
            control.set(low, high)
        self._follow_z()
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

    def _follow_z(self) -> None:
        """What was typed in fit voxels stays for as long as it gives the z range."""
        if (scale := self._fit_scale) is None:
            return
        z = self.ranges[0]
        if (bounds := (0, math.floor(z.bounds[1] * scale))) != self.fit_z.bounds:
            self.fit_z.reset(*bounds)
        if from_fit_z(*self.fit_z.value, scale) != z.value:
            self.fit_z.set(math.ceil(z.value[0] * scale), math.floor(z.value[1] * scale))

    def _on_fit_z_edited(self) -> None:
        self.ranges[0].set(*from_fit_z(*self.fit_z.value, self._fit_scale or 1))
        self._on_edited()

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
