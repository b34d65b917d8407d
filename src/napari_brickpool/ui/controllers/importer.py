"""`Importer`: it reads one file of points or surfaces, and places it on the loaded fields."""

from psygnal import Signal
from qtpy.QtCore import QObject

from napari_brickpool.model.marks import Import
from napari_brickpool.model.queries.files import FileContent, FileKind, Place, Placed, ReadFile
from napari_brickpool.model.results import Table
from napari_brickpool.ui.scene.scene import Scene


class Importer:
    changed = Signal()

    def __init__(self, scene: Scene, kind: FileKind, owner: QObject | None = None) -> None:
        self._scene, self.kind = scene, kind
        self.file = Import()
        self.content: FileContent | None = None
        self.placed: Placed | None = None
        self.problem = ""
        self.job = scene.job(self._on_problem, owner)
        self.job.cancelled.connect(self._on_cancelled)

    @property
    def imported(self) -> tuple[FileContent, Placed] | None:
        """The file and its place, once both are known."""
        content, placed = self.content, self.placed
        return (content, placed) if content and placed and placed.frame else None

    @property
    def points(self) -> Table | None:
        """The columns of a file of points, with their places on the data under "zyx"."""
        return (both := self.imported) and both[0].features | {"zyx": both[1].points}

    def follow(self, file: Import) -> None:
        old, self.file = self.file, file
        if file.path != old.path:
            self.read()
        elif file.frame != old.frame:
            self.place()

    def read(self) -> None:
        """The file before it goes at once, or it would pass for one that fails."""
        self.job.drop()
        self.content, self.placed, self.problem = None, None, ""
        if self.file.path:
            work = self._scene.work(ReadFile(self.kind, (self.file.path,)))
            self.job.start(work, self._on_read, "Opening", "files")
        self.changed.emit()

    def place(self) -> None:
        """Place the file again, because its frame, the fields or their units have changed."""
        scene = self._scene
        if self.content is None:  # it is placed once it has been read
            return
        if not scene.fields:
            return self.job.drop()
        query = Place(self.content, scene.main_fields[0].id, scene.constants, self.file.frame)
        self.job.start(scene.work(query), self._on_placed, "Placing")

    def _on_read(self, content: FileContent) -> None:
        self.content = content
        self.place()

    def _on_placed(self, placed: Placed) -> None:
        self.placed, self.problem = placed, "" if placed.frame else placed.reason
        self.changed.emit()

    def _on_cancelled(self) -> None:
        self.job.say("")
        self._on_problem(f"{self.job.activity} was cancelled.")

    def _on_problem(self, problem: str) -> None:
        self.problem = problem
        if problem:
            self.changed.emit()
