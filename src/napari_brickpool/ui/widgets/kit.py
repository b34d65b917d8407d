"""The widget kit: compact Qt controls that keep users' text plain and edit the workspace."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from psygnal import SignalInstance
from qtpy.QtCore import QLocale, QObject, QSignalBlocker, QSize, Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFileDialog,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QMenu,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QTextEdit,
    QVBoxLayout,
    QWidget,
)
from superqt import QDoubleSlider

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.workspace import Workspace

CAPTION_WIDTH = 68
_BREAK = "\N{ZERO WIDTH SPACE}"
_NARROW_BOX = """
    QAbstractSpinBox { min-width: %dpx; max-width: %dpx; padding: 1px; }
    QAbstractSpinBox::up-button, QAbstractSpinBox::down-button { width: 0px; }
"""
ACTION = "action"
"""The origin of problems that hold only until the user does something else."""


@dataclass(eq=False)
class _Link:
    signal: SignalInstance
    slot: Callable[..., object]

    def end(self) -> None:
        self.signal.disconnect(self.slot)


def follow(owner: QObject, signal: Any, callback: Callable[..., object], takes: int = 0) -> None:
    """Call back with the first `takes` arguments of a psygnal signal, while `owner` exists."""

    def slot(*arguments: Any) -> None:
        assert link  # the signal thereby keeps the link, which Qt holds only weakly
        callback(*arguments[:takes])

    link = _Link(signal, slot)
    signal.connect(slot)
    owner.destroyed.connect(link.end)


def bind(widget: QWidget, workspace: Workspace, part: str, name: str, **also: Any) -> Any:
    """Make a control show and edit one value of the workspace. An edit sets `also` too."""
    if isinstance(widget, QCheckBox):
        edited, read, write = widget.toggled, widget.isChecked, widget.setChecked
    elif isinstance(widget, Choice):
        edited, read, write = widget.currentIndexChanged, lambda: widget.value, widget.show_value
    elif isinstance(widget, QLineEdit):
        edited = widget.editingFinished
        read = partial(taken, widget)
        write = partial(show_text, widget)
    elif isinstance(widget, QDoubleSlider):
        edited, read, write = widget.valueChanged, lambda: round(widget.value(), 1), widget.setValue
    elif isinstance(widget, QDoubleSpinBox) and widget.decimals():
        edited, read, write = widget.valueChanged, widget.value, widget.setValue
    else:
        edited, read = widget.valueChanged, lambda: round(widget.value())
        write = lambda value: widget.setValue(min(round(value), round(widget.maximum())))  # noqa: E731

    def show() -> None:
        with QSignalBlocker(widget):
            write(getattr(getattr(workspace, part), name))

    edited.connect(lambda *_: workspace.edit(part, **{name: read()}, **also))
    follow(widget, workspace.events[part], show)
    show()
    return widget


def taken(box: QLineEdit) -> str:
    """Give what was typed, after which `show_text` may replace it."""
    box.setModified(False)
    return str(box.text())


def show_text(box: QLineEdit, text: str) -> None:
    """Text that the user is still typing stays."""
    if not box.isModified() and box.text() != text:
        box.setText(text)


class Choice(QComboBox):
    """A list whose entries stand for values. A long entry never widens the dock."""

    def __init__(self, entries: Mapping[str, Any] | None = None, tip: str = "") -> None:
        super().__init__(toolTip=tip)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.entries: dict[str, Any] = {}
        self.offer(entries or {})

    @classmethod
    def of(cls, *names: str, tip: str = "") -> "Choice":
        return cls({name: name for name in names}, tip)

    def keep_whole(self) -> None:
        """Take the width of the longest entry, so that none is cut off."""
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)

    @property
    def value(self) -> Any:
        return self.entries.get(self.currentText())

    @value.setter
    def value(self, value: Any) -> None:
        values = list(self.entries.values())
        self.setCurrentIndex(values.index(value) if value in values else 0)

    def show_value(self, value: Any) -> None:
        """Unlike setting `value`, this emits no signal."""
        with QSignalBlocker(self):
            self.value = value

    def offer(self, entries: Mapping[str, Any], value: Any = None) -> None:
        """Replace the entries, and show `value` or else the first. This emits no signal."""
        with QSignalBlocker(self):
            if list(entries) != list(self.entries):
                self.clear()
                self.addItems(list(entries))
            self.entries = dict(entries)
            self.value = value


class ProblemBox(QTextEdit):
    """The current problem of each origin, as text that wraps anywhere and can be copied."""

    def __init__(self) -> None:
        super().__init__(readOnly=True, visible=False)
        self.setMaximumHeight(110)
        self.setStyleSheet("QTextEdit { border: 1px solid #d9534f; padding: 2px; }")
        self._problems: dict[object, str] = {}

    @property
    def text(self) -> str:
        return "\n".join(dict.fromkeys(filter(None, self._problems.values())))

    def report(self, origin: object, problem: str) -> None:
        if self._problems.get(origin, "") != problem:
            self._problems[origin] = problem
            self.setPlainText(self.text)
            self.setVisible(bool(self.text))

    def reporter(self, origin: object) -> Callable[[str], None]:
        return partial(self.report, origin)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """A user's mistake goes into the box, and success takes the last one out."""
        self.report(ACTION, "")
        try:
            yield
        except BrickpoolError as error:
            self.report(ACTION, str(error))


def line(*parts: Any, into: QWidget | None = None, stretch: int | None = None) -> QWidget:
    """Lay out a row. Text as the first part is the caption, and part `stretch` takes the room."""
    if isinstance(parts[0], str):
        parts = QLabel(parts[0]), *parts[1:]
        parts[0].setMinimumWidth(CAPTION_WIDTH)
        parts[0].setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Preferred)
    return _filled(QHBoxLayout, into or QWidget(), parts, stretch)


def column(*parts: Any, into: QWidget | None = None, stretch: int | None = None) -> QWidget:
    return _filled(QVBoxLayout, into or QWidget(), parts, stretch)


def page(*parts: Any, into: QWidget | None = None, margin: int = 4) -> QWidget:
    """Lay out a column that keeps to the top."""
    widget = column(*parts, into=into)
    widget.layout().setContentsMargins(*[margin] * 4)
    widget.layout().addStretch(1)
    return widget


def scrolling(widget: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidget(widget)
    return area


def heading(text: str) -> QLabel:
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText)
    label.setStyleSheet("QLabel { font-weight: bold; padding-top: 6px; }")
    return label


class Fold(QWidget):
    """Controls that stay out of sight until their title is clicked."""

    def __init__(self, title: str, tip: str, *parts: Any) -> None:
        super().__init__()
        self._title, self.body = title, column(*parts)
        self.switch = QPushButton(checkable=True, toolTip=tip, toggled=self._show)
        self.switch.setStyleSheet(
            "QPushButton { background: none; text-align: left; padding: 2px 0; }"
        )
        column(self.switch, self.body, into=self)
        self._show(False)

    def _show(self, is_open: bool) -> None:
        self.switch.setText(f"{'▾' if is_open else '▸'} {self._title}")
        self.body.setVisible(is_open)


def button(text: str, on_click: Callable[[], object], tip: str, width: int = 0) -> QPushButton:
    widget = QPushButton(text, toolTip=tip)
    widget.clicked.connect(lambda: on_click())
    if width:
        widget.setFixedWidth(width)
    return widget


def browse_button(
    box: QLineEdit, on_chosen: Callable[[str], object], *, is_output: bool = False
) -> QPushButton:
    """Make a button that asks for a file or a folder, since no dialog offers both."""

    def choose(ask: Callable[..., Any]) -> None:
        answer = ask(box, "Choose", box.text())
        if path := answer if isinstance(answer, str) else answer[0]:
            on_chosen(path)

    dots = button(
        "…",
        lambda: menu.popup(dots.mapToGlobal(dots.rect().bottomLeft())),
        "Choose a file or a folder",
        28,
    )
    menu = QMenu(dots)
    menu.addAction("Folder…", lambda: choose(QFileDialog.getExistingDirectory))
    if is_output:
        menu.addAction("New name…", lambda: choose(QFileDialog.getSaveFileName))
    else:
        menu.addAction("File…", lambda: choose(QFileDialog.getOpenFileName))
    return dots


def breakable(text: str) -> str:
    """Let a long name or path wrap between its parts, or anywhere if it has none."""
    return re.sub(
        r"\S{24,}", lambda word: re.sub(r"[^_/\\]{0,16}.", rf"\g<0>{_BREAK}", word[0]), text
    )


class _Note(QLabel):
    def setText(self, text: str) -> None:
        super().setText(breakable(text))

    def heightForWidth(self, width: int) -> int:
        return super().heightForWidth(width) if self.text() else 0

    def sizeHint(self) -> QSize:
        return super().sizeHint() if self.text() else QSize(0, 0)

    def minimumSizeHint(self) -> QSize:
        return super().minimumSizeHint() if self.text() else QSize(0, 0)

    def text(self) -> str:
        return str(super().text()).replace(_BREAK, "")


def note(text: str = "") -> QLabel:
    """Make a label for a line or two of plain text."""
    label = _Note(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
    label.setText(text)
    label.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Minimum)
    return label


def narrow(widget: QWidget) -> Any:
    """Let a widget take what width there is, so that its text never widens the dock."""
    widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    return widget


def fix_width(box: QWidget, pixels: int) -> None:
    """Give a number box this width and no buttons, in place of what napari's theme gives it."""
    box.setStyleSheet(_NARROW_BOX % (pixels, pixels))


def number_box(low: float, high: float, decimals: int, tip: str) -> QDoubleSpinBox:
    box = QDoubleSpinBox(decimals=decimals, minimum=low, maximum=high, toolTip=tip)
    locale = QLocale.c()
    locale.setNumberOptions(QLocale.NumberOption.RejectGroupSeparator | locale.numberOptions())
    box.setLocale(locale)
    box.setKeyboardTracking(False)
    box.setButtonSymbols(box.ButtonSymbols.NoButtons)
    fix_width(box, 46)
    return box


class Dial(QWidget):
    """A slider that moves in whole steps or tenths, and a box for typing. Bind both."""

    def __init__(
        self, caption: str, low: float, high: float, tip: str, *, has_tenths: bool = False
    ) -> None:
        super().__init__()
        self.box = number_box(low, high, 1, tip)
        self.slider = (QDoubleSlider if has_tenths else QSlider)(Qt.Orientation.Horizontal)
        self.slider.setRange(low, high)
        self.slider.setSingleStep(0.1 if has_tenths else 1)
        self.slider.setToolTip(tip)
        column(line(caption, self.slider, self.box), into=self)

    def bind(self, workspace: Workspace, part: str, name: str, **also: Any) -> None:
        for widget in (self.box, self.slider):
            bind(widget, workspace, part, name, **also)


def _filled(kind: Any, widget: QWidget, parts: tuple[Any, ...], stretch: int | None) -> QWidget:
    layout = kind(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for index, part in enumerate(parts):
        layout.addWidget(getattr(part, "native", part), index == stretch)
    return widget
