"""Rows, columns and buttons. Unlike magicgui's, napari never resets these."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from qtpy.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.ui.widgets.controls import CAPTION_WIDTH, ProblemBox

ACTION = "action"
"""The origin of problems that hold only until the user does something else."""


def line(*parts: Any) -> QWidget:
    """A first part that is text is the caption."""
    if isinstance(parts[0], str):
        caption = QLabel(parts[0])
        caption.setFixedWidth(CAPTION_WIDTH)
        parts = caption, *parts[1:]
    widget = QWidget()
    return _filled(QHBoxLayout(widget), widget, parts)


def column(*parts: Any, into: QWidget | None = None) -> QWidget:
    widget = into or QWidget()
    return _filled(QVBoxLayout(widget), widget, parts)


def page(*parts: Any) -> QWidget:
    """A column that keeps to the top."""
    widget = column(*parts)
    widget.layout().setContentsMargins(4, 4, 4, 4)
    widget.layout().addStretch(1)
    return widget


def button(text: str, on_click: Callable[[], object], tip: str = "") -> QPushButton:
    widget = QPushButton(text, toolTip=tip)
    widget.clicked.connect(lambda: on_click())
    return widget


def narrow_choice() -> QComboBox:
    """A long name never widens the dock."""
    box = QComboBox()
    box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    return box


@contextmanager
def reported(problems: ProblemBox) -> Iterator[None]:
    """A user's mistake goes into the box, and success takes the last one out."""
    problems.report(ACTION, "")
    try:
        yield
    except BrickpoolError as error:
        problems.report(ACTION, str(error))


def _filled(layout: Any, widget: QWidget, parts: tuple[Any, ...]) -> QWidget:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for part in parts:
        layout.addWidget(getattr(part, "native", part))
    return widget
