"""The magicgui widget for one range of the region."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import Container, Label, SpinBox
from qtpy.QtCore import QRegularExpression, QSignalBlocker, Qt
from qtpy.QtGui import QRegularExpressionValidator
from qtpy.QtWidgets import QLineEdit
from superqt import QRangeSlider

from napari_brickpool.core.region import Span
from napari_brickpool.ui.widgets.kit import fix_width

_LARGEST_INDEX = 9_999_999


class RangeControl(Container[Any]):
    """A half-open range: two boxes to type in, and a slider whose ends or bar can be dragged.

    The boxes take any number, so that a mistake is reported instead of silently clamped.
    """

    def __init__(self, caption: str, on_edit: Callable[[Span], object]) -> None:
        super().__init__(layout="horizontal", labels=False)
        self._on_edit = on_edit
        self.low, self.high = (SpinBox(min=0, max=_LARGEST_INDEX) for _ in range(2))
        self.low.tooltip, self.high.tooltip = "The start", "The end, which is excluded"
        for box in (self.low, self.high):
            box.native.setKeyboardTracking(False)
            # The box's own validator lets a lone "-" through, and then raises on it.
            digits = QRegularExpressionValidator(QRegularExpression("[0-9]{0,7}"), box.native)
            box.native.findChild(QLineEdit).setValidator(digits)
            box.native.setButtonSymbols(box.native.ButtonSymbols.NoButtons)
            fix_width(box.native, 58)
            box.changed.connect(self._on_typed)
        self.slider = QRangeSlider(Qt.Orientation.Horizontal)
        self.slider.setToolTip("Drag an end, or the bar between them")
        self.slider.valueChanged.connect(self._on_dragged)
        self.caption = Label(value=caption)
        self.extend([self.caption, self.low, self.high])
        self.caption.native.setFixedWidth(14)
        self.margins = (0, 0, 0, 0)
        self.native.layout().setSpacing(4)
        self.native.layout().insertWidget(2, self.slider, 1)
        self._bounds = (0, 0)

    @property
    def value(self) -> Span:
        return self.low.value, self.high.value

    def show_span(self, span: Span, bounds: Span) -> None:
        """This does not count as an edit."""
        low, high = (min(max(end, 0), _LARGEST_INDEX) for end in span)
        if (span, bounds) == (self.value, self._bounds):
            return
        self._bounds = bounds
        for box, value in ((self.low, low), (self.high, high)):
            with box.changed.blocked():
                box.value = value
        with QSignalBlocker(self.slider):
            self.slider.setRange(*(min(end, _LARGEST_INDEX) for end in bounds))
            self.slider.setValue(tuple(sorted((low, high))))

    def _on_typed(self) -> None:
        with QSignalBlocker(self.slider):
            self.slider.setValue(tuple(sorted(self.value)))
        self._on_edit(self.value)

    def _on_dragged(self, ends: Span) -> None:
        self.show_span((round(ends[0]), round(ends[1])), self._bounds)
        self._on_edit(self.value)
