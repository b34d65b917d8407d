"""Write marks or a surface for VC3D and the fitter, without losing what a file holds."""

from collections.abc import Callable
from pathlib import Path

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.model.marks import MarkSet
from napari_brickpool.model.queries import Destination
from napari_brickpool.model.queries.files import ReadFile
from napari_brickpool.model.queries.marks import WriteMarks, WriteSurface
from napari_brickpool.model.sections import Grid
from napari_brickpool.ui.controllers.marker import Marker
from napari_brickpool.ui.jobs import Work
from napari_brickpool.ui.scene.scene import Scene


def saving(
    scene: Scene, marker: Marker, own: MarkSet, path: Path
) -> tuple[Work[str], Callable[[], None]]:
    """Give the work, and what to call once it has succeeded. The user has agreed to the path."""
    importer = marker.importers.get(own.name) if own.file.path else None
    if importer and (importer.job.busy or (importer.content and not importer.imported)):
        raise BrickpoolError(
            f"The points of {own.file.path} are not on the data yet, and would be lost. "
            "Wait for them, or choose their frame."
        )
    content, placed = (importer and importer.imported) or (None, None)
    frame, sets = placed.frame if placed else None, scene.workspace.marks
    users = [s.name for s in sets if s.file.path and Path(s.file.path).resolve() == path.resolve()]
    if users and own.name not in users:
        raise BrickpoolError(
            f"{path.name} is open as the layer {users[0]}, whose points would be lost. "
            "Choose another name."
        )
    table = marker.tables[own.name] if marker.named(own.name) is own else own.table(None)
    on = scene.main_fields[0].id, scene.constants, Destination(str(path), True, scene.source_ids)
    query = WriteMarks(own.kind, table, *on, (frame or scene.fit_frame).name, content, frame)

    def check() -> None:
        try:
            now = scene.engine.run(ReadFile(own.kind, (str(path),)))
        except BrickpoolError as error:
            raise BrickpoolError(
                f"{path.name} is not replaced, because it holds no {own.kind}. Choose another "
                f"name. {error}"
            ) from None
        if users and now.document != (content and content.document):
            raise BrickpoolError(
                f"{path} has changed since it was opened. Open it again, which keeps your edits, "
                "and then save."
            )

    def write(progress: Progress) -> str:
        if path.is_file() and path.stat().st_size:
            check()
        return scene.engine.run(query, progress)

    def then() -> None:
        if users:
            marker.note_saved(own)
            for name in users:  # an earlier state of the same file may be open too
                marker.importers[name].read()

    return write, then


def saving_surface(scene: Scene, grid: Grid, folder: str, *, force: bool = False) -> Work[str]:
    """Give the work that writes a surface in fit voxels. `force` replaces an earlier one."""
    field, destination = scene.main_fields[0].id, Destination(folder, force, scene.source_ids)
    return scene.work(WriteSurface(grid, field, scene.constants, destination, scene.fit_frame.name))
