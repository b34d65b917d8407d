"""Numbers to type or to drag."""

from collections.abc import Callable

from qtpy.QtCore import QLocale, QSignalBlocker, Qt
from qtpy.QtWidgets import QDoubleSpinBox, QSlider

from napari_brickpool.ui.widgets.controls import NARROW_BOX
from napari_brickpool.ui.widgets.layout import line


def number_box(
    low: float, high: float, value: float, decimals: int, on_change: Callable[[], None], tip: str
) -> QDoubleSpinBox:
    box = QDoubleSpinBox(decimals=decimals, minimum=low, maximum=high, toolTip=tip)
    locale = QLocale.c()
    locale.setNumberOptions(QLocale.NumberOption.RejectGroupSeparator | locale.numberOptions())
    box.setLocale(locale)
    box.setValue(value)
    box.setKeyboardTracking(False)
    box.setButtonSymbols(box.ButtonSymbols.NoButtons)
    box.setStyleSheet(NARROW_BOX)
    box.valueChanged.connect(lambda: on_change())
    return box


class Dial:
    """The slider moves in whole steps, and the box takes what lies between."""

    def __init__(
        self, caption: str, low: int, high: int, on_change: Callable[[], None], tip: str
    ) -> None:
        self._on_change = on_change
        self.box = number_box(low, high, max(low, 0), 1, self._on_typed, tip)
        self.slider = QSlider(Qt.Orientation.Horizontal, minimum=low, maximum=high, toolTip=tip)
        self.slider.setValue(max(low, 0))
        self.slider.valueChanged.connect(self.box.setValue)
        self.widget = line(caption, self.slider, self.box)

    @property
    def value(self) -> float:
        return float(self.box.value())

    def set(self, value: float, high: int | None = None) -> None:
        """Without announcing it."""
        for part, number in ((self.box, value), (self.slider, round(value))):
            with QSignalBlocker(part):
                part.setMaximum(part.maximum() if high is None else high)
                part.setValue(number)

    def _on_typed(self) -> None:
        self.set(self.value)
        self._on_change()
