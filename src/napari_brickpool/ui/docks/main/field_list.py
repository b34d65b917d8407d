"""The fields that were found, each with a tick box and its kind."""

import html
import os
from collections import Counter
from dataclasses import replace
from pathlib import PurePath

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QFrame, QScrollArea

from napari_brickpool.core.region import format_shape
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries.finding import Found
from napari_brickpool.model.workspace import Workspace
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.widgets.kit import Choice, column, follow, line, narrow

_VISIBLE_ROWS, _ROW_HEIGHT = 3.5, 28
_KIND_TIP = "What the bytes mean. This is a guess: change it if it is wrong, and load."


class FieldList(QScrollArea):
    def __init__(self, loader: Loader, workspace: Workspace) -> None:
        super().__init__(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        self._loader, self._workspace = loader, workspace
        self._found: tuple[Found, ...] | None = None
        self.ticks: list[QCheckBox] = []
        self.kinds: list[Choice] = []
        follow(self, loader.changed, self._show)
        self._show()

    def _show(self) -> None:
        if self._found != (found := self._loader.found):
            self._found = found
            self._build(found)
        for choice, tick, kind in zip(
            self._workspace.draft.fields, self.ticks, self.kinds, strict=True
        ):
            kind.show_value(choice.kind)
            with QSignalBlocker(tick):
                tick.setChecked(choice.is_ticked)

    def _build(self, found: tuple[Found, ...]) -> None:
        self.ticks, self.kinds = [], []
        names = Counter(PurePath(field.path).name for field in found if not field.is_ct)
        # Names differ at their ends, which a narrow dock cuts off.
        start = os.path.commonprefix(list(names))  # noqa: RUF071 (letters are meant)
        shared = start.rpartition("_")[0] if len(names) > 1 else ""
        for field in found:
            path = PurePath(field.path)
            name = f"…{path.name[len(shared) + 1 :]}" if shared else path.name
            text = name if names[path.name] == 1 else f"{path.parent.name[:12]}/{name}"
            text = f"CT: {path.name}" if field.is_ct else text
            tip = f"<p>{html.escape(field.path)}<br>{format_shape(field.shape)}</p>"
            self.ticks.append(tick := narrow(QCheckBox(text.replace("&", "&&"), toolTip=tip)))
            self.kinds.append(
                kind := Choice({k.label: k for k in Kind if k.suits(field.channels)}, _KIND_TIP)
            )
            kind.keep_whole()
            kind.setEnabled(not field.is_ct)
            for edited in (tick.toggled, kind.currentIndexChanged):
                edited.connect(self._on_edited)
        self.setWidget(
            column(*(line(*row, stretch=0) for row in zip(self.ticks, self.kinds, strict=True)))
        )
        self.setFixedHeight(round(min(len(found), _VISIBLE_ROWS) * _ROW_HEIGHT))

    def _on_edited(self) -> None:
        rows = zip(self._workspace.draft.fields, self.ticks, self.kinds, strict=True)
        fields = (
            replace(old, is_ticked=tick.isChecked(), kind=kind.value) for old, tick, kind in rows
        )
        self._workspace.edit("draft", fields=tuple(fields))
