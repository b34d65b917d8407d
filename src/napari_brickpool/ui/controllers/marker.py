"""`Marker`: it edits the workspace's marks, undoes edits, and stores the marks after each one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.user_files.marks import MarkStore
from napari_brickpool.engine.user_files.paths import tidy, wherever_served
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.marks import Import, Mark, MarkKind, MarkSet, free_name, keeping
from napari_brickpool.model.queries.files import Placed
from napari_brickpool.model.results import Table
from napari_brickpool.ui.controllers.importer import Importer
from napari_brickpool.ui.scene.scene import NO_FIELD, Scene
from napari_brickpool.ui.scene.source_layer import identity_of

FIRST_NAMES: dict[MarkKind, str] = {"points": "marks", "umbilicus": "umbilicus"}
_MOST_UNDONE = 200

Sets = tuple[MarkSet, ...]


class Marker:
    changed = Signal()

    def __init__(self, scene: Scene) -> None:
        self._scene, self._workspace = scene, scene.workspace
        self.importers: dict[str, Importer] = {}
        self.tables: dict[str, Table] = {}
        """The points of each set by its name, with the edits applied."""
        self._made_of: dict[str, tuple[MarkSet, Placed | None]] = {}
        self.chosen, self.collection = FIRST_NAMES["points"], FIRST_NAMES["points"]
        self.winding: float | None = None
        """These three say where the next mark goes, and what it gets."""
        self._chosen_before = self.chosen
        self._past: list[Sets] = []
        self._future: list[Sets] = []
        self._store: MarkStore | None = None
        self._placing: object = None
        scene.workspace.events.marks.connect(self._follow_sets, max_args=0)
        scene.shown.connect(self._on_shown)
        scene.fields_changed.connect(self._follow_fields)

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    @property
    def umbilicus(self) -> MarkSet | None:
        """The one that is chosen, or else the last."""
        sets = [each for each in self._workspace.marks if each.kind == "umbilicus"]
        return max(reversed(sets), key=lambda each: each.name == self.chosen, default=None)

    def named(self, name: str) -> MarkSet | None:
        return next((each for each in self._workspace.marks if each.name == name), None)

    def choose(self, name: str) -> None:
        if name != self.chosen:
            self.chosen = name
            self.changed.emit()

    def new_mark(self, kind: MarkKind, zyx: Any) -> Mark:
        z, y, x = map(float, zyx)
        if kind == "umbilicus":
            return Mark((z, y, x), kind)
        return Mark((z, y, x), self.collection.strip() or FIRST_NAMES[kind], self.winding)

    def mark(self) -> tuple[str, Mark]:
        """Mark the position in the chosen set. It gives that set's name, and the mark."""
        if (view := self._scene.viewport) is None:
            raise BrickpoolError(NO_FIELD)
        own = self.named(self.chosen) or MarkSet(self.chosen)
        self.edit(own, added=[mark := self.new_mark(own.kind, view.sliders)])
        return own.name, mark

    def edit(self, own: MarkSet, **edits: Any) -> None:
        """Apply the arguments of `MarkSet.edited` as one step that can be undone."""
        table = self.tables.get(own.name) or own.table(None)
        if own.kind == "umbilicus":  # it passes each slice once
            heights = np.round([each.zyx[0] for each in edits.get("added", ())])
            replaced = np.flatnonzero(np.isin(table["zyx"][:, 0].round(), heights)).tolist()
            edits["deleted"] = {*edits.get("deleted", ()), *replaced}
        self.put(own.edited(table, **edits))

    def put(self, own: MarkSet) -> None:
        """Add a set, or replace the one of its name."""
        self._commit(tuple(({s.name: s for s in self._workspace.marks} | {own.name: own}).values()))

    def amend(self, own: MarkSet) -> None:
        """Replace a set as a part of the last step, so that one undo takes back both."""
        self._workspace.marks = tuple(
            own if s.name == own.name else s for s in self._workspace.marks
        )

    def start(self, kind: MarkKind, path: str = "") -> str:
        """Choose a new set, empty or from a file. A file that is open already is read again."""
        sets, path = self._workspace.marks, path and (tidy(path) or path)
        if own := next((s for s in sets if path and (s.file.path, s.kind) == (path, kind)), None):
            self.importers[own.name].read()
        else:
            name = free_name(Path(path).stem or FIRST_NAMES[kind], sets)
            self.put(own := MarkSet(name, kind, Import(path)))
        self._chosen_before = self.chosen
        self.choose(own.name)
        return own.name

    def set_frame(self, own: MarkSet | None, frame: str) -> None:
        if own is not None:
            self.put(replace(own, file=replace(own.file, frame=frame)))

    def rename(self, old: str, wanted: str) -> None:
        sets = self._workspace.marks
        new = free_name(wanted, (each for each in sets if each.name != old))
        self.chosen = new if self.chosen == old else self.chosen
        self._commit(tuple(replace(s, name=new) if s.name == old else s for s in sets))

    def restore(self, sets: Sets) -> None:
        """Take a workspace's sets, and keep every edit that was made since."""
        self._commit(keeping(sets, self._workspace.marks))

    def close(self, name: str) -> None:
        self._commit(tuple(each for each in self._workspace.marks if each.name != name))

    def undo(self) -> None:
        self._step(self._past, self._future)

    def redo(self) -> None:
        self._step(self._future, self._past)

    def note_saved(self, saved: MarkSet) -> None:
        """A set's own file has these edits now. Earlier steps would apply them a second time."""
        if now := self.named(saved.name):
            written = set(saved.marks)
            left = tuple(each for each in now.marks if each not in written)
            self.put(replace(now, marks=left, removed=now.removed[len(saved.removed) :]))
            self._past.clear()

    def _commit(self, sets: Sets) -> None:
        self._scene.report("opening", "")
        if sets != self._workspace.marks:
            self._past = [*self._past[-_MOST_UNDONE:], self._workspace.marks]
            self._future.clear()
            self._workspace.marks = sets

    def _step(self, source: list[Sets], target: list[Sets]) -> None:
        if source:
            target.append(self._workspace.marks)
            self._workspace.marks = source.pop()

    def _on_shown(self) -> None:
        """Bring back the marks that were made on this data before."""
        store = MarkStore(_dataset(self._scene))
        if self._store is not None and self._store.path == store.path:
            return
        self._store, self._past, self._future, self._workspace.marks = None, [], [], ()
        self.chosen = FIRST_NAMES["points"]
        self._scene.report("opening", "")
        try:
            self._workspace.marks, self._store = store.read(), store
            self._scene.report("marks", "")
        except BrickpoolError as error:
            self._scene.report("marks", f"Marks are not being saved automatically. {error}")

    def _follow_sets(self) -> None:
        sets, old, self.importers = self._workspace.marks, self.importers, {}
        opened = [each for each in sets if each.file.path]
        for each in opened:
            importer = old.get(each.name)
            if importer is None or importer.kind != each.kind:
                (importer := Importer(self._scene, each.kind)).changed.connect(self._on_imported)
            self.importers[each.name] = importer
        for each in opened:
            if each.name in self.importers:  # an importer's signal may have changed the sets
                self.importers[each.name].follow(each.file)
        self._compose()
        try:
            self._workspace.marks = self._store.write(sets) if self._store else sets
        except BrickpoolError as error:
            self._scene.report("marks", f"Marks are not being saved automatically. {error}")

    def _follow_fields(self) -> None:
        scene = self._scene
        placing = (scene.main_fields[0].id, scene.constants) if scene.fields else None
        if placing != self._placing:
            self._placing = placing
            for importer in self.importers.values():
                importer.place()
            self.changed.emit()

    def _on_imported(self) -> None:
        """A file that cannot be read is closed again, unless that would lose edits."""
        self._compose()
        for name, importer in self.importers.items():
            if (own := self.named(name)) is None:
                continue
            if importer.problem and importer.content is None and not own.is_edited:
                self.chosen = self._chosen_before if self.chosen == name else self.chosen
                self._workspace.marks = tuple(s for s in self._workspace.marks if s is not own)
                return self._scene.report("opening", importer.problem)
            if (points := importer.points) and (left := own.without_saved(points)) != own:
                return self.amend(left)

    def _compose(self) -> None:
        tables, made_of = {}, {}
        for own in self._workspace.marks:
            importer = self.importers.get(own.name)
            placed = importer.placed if importer and importer.imported else None
            before = self._made_of.get(own.name)
            if before and before[0] == own and before[1] is placed:
                tables[own.name] = self.tables[own.name]
            else:
                tables[own.name] = own.table(importer.points if importer else None)
            made_of[own.name] = own, placed
        self.tables, self._made_of = tables, made_of
        problems = (each.problem for each in self.importers.values())
        self._scene.report("imports", "\n".join(filter(None, problems)))
        self.changed.emit()


def _dataset(scene: Scene) -> str:
    """Name the loaded data. All scroll fields of one folder share their marks."""
    first = scene.main_fields[0]
    choice = next(each for each in scene.workspace.data.fields if each.name == first.name)
    if first.layer is not None:
        place = identity_of(first.layer)
    elif first.kind is Kind.SCALAR:
        place = f"{wherever_served(choice.source)} {choice.key}"
    else:
        place = str(first.facts.folder)
    return f"{place} {first.facts.frame}"
