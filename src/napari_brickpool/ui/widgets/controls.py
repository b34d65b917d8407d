"""Small magicgui controls that keep the dock compact, and users' text plain."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import Container, Label, SpinBox, TextEdit, Widget
from qtpy.QtCore import QRegularExpression, QSignalBlocker, Qt
from qtpy.QtGui import QRegularExpressionValidator
from qtpy.QtWidgets import QLineEdit, QSizePolicy
from superqt import QRangeSlider

CAPTION_WIDTH = 58
_LARGEST_INDEX = 9_999_999
NARROW_BOX = """
    QAbstractSpinBox { min-width: 46px; max-width: 46px; padding: 1px; }
    QAbstractSpinBox::up-button, QAbstractSpinBox::down-button { width: 0px; }
"""


def row(*widgets: Widget, caption: str | None = None) -> Container[Any]:
    captions = [] if caption is None else [Label(value=caption)]
    for label in captions:
        label.native.setFixedWidth(CAPTION_WIDTH)
    return tighten(Container(widgets=[*captions, *widgets], layout="horizontal", labels=False))


def tighten(container: Container[Any]) -> Container[Any]:
    container.margins = (0, 0, 0, 0)
    container.native.layout().setSpacing(4)
    return container


def stretchy(widget: Widget) -> None:
    """Take what width there is, so that a long name never widens the dock."""
    widget.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)


def note() -> Label:
    """A line or two of plain text."""
    label = Label()
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Minimum)
    return label


class ProblemBox:
    """The current problem of each origin, as text that wraps anywhere and can be copied."""

    def __init__(self) -> None:
        self.widget = TextEdit(visible=False)
        self.widget.read_only = True
        self.widget.native.setFixedHeight(110)
        self.widget.native.setStyleSheet("QTextEdit { border: 1px solid #d9534f; padding: 2px; }")
        self._problems: dict[str, str] = {}

    @property
    def text(self) -> str:
        return "\n".join(dict.fromkeys(filter(None, self._problems.values())))

    def report(self, origin: str, problem: str) -> None:
        if self._problems.get(origin, "") != problem:
            self._problems[origin] = problem
            self.widget.native.setPlainText(self.text)
            self.widget.visible = bool(self.text)


class RangeControl:
    """A half-open range: two boxes to type in, and a slider whose ends or bar can be dragged.

    The boxes take any number, so that a mistake is reported instead of silently clamped.
    """

    def __init__(self, caption: str, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.low, self.high = (SpinBox(min=0, max=_LARGEST_INDEX) for _ in range(2))
        self.low.tooltip, self.high.tooltip = "First voxel", "End, which is excluded"
        for box in (self.low, self.high):
            box.native.setKeyboardTracking(False)
            # The box's own validator lets a lone "-" through, and then raises on it.
            digits = QRegularExpressionValidator(QRegularExpression("[0-9]{0,7}"), box.native)
            box.native.findChild(QLineEdit).setValidator(digits)
            box.native.setButtonSymbols(box.native.ButtonSymbols.NoButtons)
            box.native.setStyleSheet(NARROW_BOX)
            box.changed.connect(self._on_typed)
        self.slider = QRangeSlider(Qt.Orientation.Horizontal)
        self.slider.valueChanged.connect(self._on_dragged)
        self.widget = row(self.low, self.high, caption=caption)
        self.widget.native.layout().insertWidget(2, self.slider, 1)
        self.bounds = (0, 1)

    @property
    def value(self) -> tuple[int, int]:
        return self.low.value, self.high.value

    def set(self, low: int, high: int) -> None:
        """Without announcing it."""
        low, high = min(low, _LARGEST_INDEX), min(high, _LARGEST_INDEX)
        for box, value in ((self.low, low), (self.high, high)):
            with box.changed.blocked():
                box.value = value
        with QSignalBlocker(self.slider):
            self.slider.setValue(tuple(sorted((low, high))))

    def reset(self, low: int, high: int) -> None:
        """New bounds, all selected."""
        self.bounds = (low, high)
        with QSignalBlocker(self.slider):
            self.slider.setRange(low, min(high, _LARGEST_INDEX))
        self.set(low, high)

    def _on_typed(self) -> None:
        self.set(*self.value)
        self._on_change()

    def _on_dragged(self, ends: tuple[int, int]) -> None:
        self.set(*map(round, ends))
        self._on_change()
