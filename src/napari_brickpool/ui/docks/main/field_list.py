"""The fields found, each with a tick box and its kind."""

import html
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container
from qtpy.QtWidgets import QFrame, QScrollArea

from napari_brickpool.core.region import format_shape
from napari_brickpool.model.kinds import Kind
from napari_brickpool.sources.discovery import FoundField
from napari_brickpool.sources.selection import first_choice
from napari_brickpool.ui.widgets.controls import row, stretchy, tighten

_VISIBLE_ROWS, _ROW_HEIGHT = 3.5, 28


class FieldList:
    def __init__(self, on_change: Callable[[], object]) -> None:
        self._on_change = on_change
        self.found: Sequence[FoundField] = ()
        self.ticks: list[CheckBox] = []
        self.kinds: list[ComboBox] = []
        self._rows = tighten(Container(labels=False))
        self._scroll = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        self._scroll.setWidget(self._rows.native)
        self.widget: Container[Any] = tighten(Container(labels=False))
        self.widget.native.layout().addWidget(self._scroll)
        self.show(())

    @property
    def chosen(self) -> tuple[FoundField, ...]:
        """The ticked fields, with the kinds that the user picked."""
        rows = zip(self.found, self.ticks, self.kinds, strict=True)
        return tuple(field.of_kind(kind.value) for field, tick, kind in rows if tick.value)

    def set_ct(self, ct: FoundField) -> None:
        """In place of any other. Ticks and kinds stay."""
        rows = zip(self.found, self.kinds, self.ticks, strict=True)
        kept = [(f.of_kind(kind.value), tick.value) for f, kind, tick in rows if not f.is_ct]
        self.show([*(field for field, _ in kept), ct], [*(f for f, is_on in kept if is_on), ct])

    def show(
        self, fields: Sequence[FoundField], ticked: Sequence[FoundField] | None = None
    ) -> None:
        self.found, self.ticks, self.kinds = fields, [], []
        for old in list(self._rows):
            self._rows.remove(old)
            old.native.deleteLater()
        ticked = first_choice(fields) if ticked is None else ticked
        names = Counter(field.source.path.name for field in fields if not field.is_ct)
        # Names differ at their ends, which a narrow dock cuts off.
        start = os.path.commonprefix(list(names))  # noqa: RUF071 (letters are meant)
        shared = start.rpartition("_")[0] if len(names) > 1 else ""
        for field in fields:
            path, channels = field.source.path, field.source.channels
            name = f"…{path.name[len(shared) + 1 :]}" if shared else path.name
            text = name if names[path.name] == 1 else f"{path.parent.name[:12]}/{name}"
            text = f"CT: {path.name}" if field.is_ct else text
            tick = CheckBox(value=field in ticked)
            tick.native.setText(text.replace("&", "&&"))  # magicgui would drop the underscores
            tick.tooltip = f"<p>{html.escape(str(path))}<br>{format_shape(field.source.shape)}</p>"
            stretchy(tick)
            choices = [(kind.label, kind) for kind in Kind if kind.suits(channels)]
            kind = ComboBox(value=field.kind, choices=choices)
            kind.tooltip = (
                "What the bytes mean. This is a guess: change it if it is wrong, and load."
            )
            kind.native.setFixedWidth(168)
            kind.enabled = not field.is_ct
            for control in (tick, kind):
                control.changed.connect(self._announce)
            self.ticks.append(tick)
            self.kinds.append(kind)
            self._rows.append(row(tick, kind))
        self._scroll.setFixedHeight(round(min(len(fields), _VISIBLE_ROWS) * _ROW_HEIGHT))

    def _announce(self) -> None:
        self._on_change()
