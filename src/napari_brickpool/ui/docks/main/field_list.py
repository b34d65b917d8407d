"""The fields that were found, each with a tick box and its kind."""

import html
from collections import Counter
from dataclasses import replace
from pathlib import PurePath

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QLabel, QWidget

from napari_brickpool.core.region import format_shape
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries.finding import Found
from napari_brickpool.model.workspace import Workspace
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.widgets.kit import Choice, column, follow, line, note

_KIND_TIP = "What the numbers mean. This is a guess: change it if it is wrong, and load."


class FieldList(QWidget):
    """The kinds are seldom wanted, so the dock puts `kind_rows` elsewhere."""

    def __init__(self, loader: Loader, workspace: Workspace) -> None:
        super().__init__()
        self._loader, self._workspace = loader, workspace
        self._found: tuple[Found, ...] | None = None
        self.ticks: list[QCheckBox] = []
        self.names: list[QLabel] = []
        self.kinds: list[Choice] = []
        self.kind_rows = column()
        column(into=self)
        follow(self, loader.changed, self._show)
        self._show()

    def _show(self) -> None:
        if self._found != (found := self._loader.planner.found):
            self._found = found
            self._build(found)
        for choice, tick, kind in zip(
            self._workspace.draft.fields, self.ticks, self.kinds, strict=True
        ):
            kind.show_value(choice.kind)
            with QSignalBlocker(tick):
                tick.setChecked(choice.is_ticked)

    def _build(self, found: tuple[Found, ...]) -> None:
        self.ticks, self.names, self.kinds = [], [], []
        for layout in (self.layout(), self.kind_rows.layout()):
            while (old := layout.takeAt(0)) is not None:
                old.widget().setParent(None)
        uses = Counter(field.name for field in found)
        for field in found:
            path = PurePath(field.path)
            text = field.name + f" in {path.parent.name}/{path.name}" * (uses[field.name] > 1)
            tip = f"<p>{html.escape(field.path)}<br>{format_shape(field.shape)}</p>"
            self.ticks.append(tick := QCheckBox(toolTip=tip))
            self.names.append(name := note(text))
            name.setToolTip(tip)
            self.kinds.append(
                kind := Choice({k.label: k for k in Kind if k.suits(field.channels)}, _KIND_TIP)
            )
            kind.keep_whole()
            kind.setEnabled(not field.is_ct)
            self.layout().addWidget(line(tick, name, stretch=1))
            self.kind_rows.layout().addWidget(line(note(text), kind, stretch=0))
            for edited in (tick.toggled, kind.currentIndexChanged):
                edited.connect(self._on_edited)

    def _on_edited(self) -> None:
        rows = zip(self._workspace.draft.fields, self.ticks, self.kinds, strict=True)
        fields = (
            replace(old, is_ticked=tick.isChecked(), kind=kind.value) for old, tick, kind in rows
        )
        self._workspace.edit("draft", fields=tuple(fields))
