"""Write points, umbilici and surfaces."""

from pathlib import Path

from napari_brickpool.analysis.targets import Target
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.answers.files import target_of
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.model.queries import marks as q
from napari_brickpool.model.queries.files import Place
from napari_brickpool.sheets.frames import Setting
from napari_brickpool.sheets.marks import as_marks, save_points
from napari_brickpool.sheets.originals import Original
from napari_brickpool.sheets.surface_writing import save_surfaces
from napari_brickpool.sheets.umbilicus_writing import save_umbilicus


@answer.register
def _write_marks(query: q.WriteMarks, engine: LocalEngine, progress: Progress) -> str:
    target, setting = _where(query, engine)
    save = save_umbilicus if query.kind == "umbilicus" else save_points
    return str(save(target, as_marks(query.table), setting, query.frame, _original(query, engine)))


@answer.register
def _write_surface(query: q.WriteSurface, engine: LocalEngine, progress: Progress) -> str:
    target, setting = _where(query, engine)
    return str(save_surfaces(target, query.grid, setting, query.frame))


def _where(query: q.WriteMarks | q.WriteSurface, engine: LocalEngine) -> tuple[Target, Setting]:
    target = target_of(query.destination, engine).protecting(map(Path, engine.inputs(query.field)))
    return target, Setting(engine.footprint(query.field), query.constants)


def _original(query: q.WriteMarks, engine: LocalEngine) -> Original | None:
    """Give the file that was edited. One of another kind has nothing that could be kept."""
    if (content := query.original) is None or content.kind != query.kind:
        return None
    if (frame := query.original_frame) is None:
        placed = engine.run(Place(content, query.field, query.constants))
        if (frame := placed.frame) is None:
            raise BrickpoolError(placed.reason)
    return Original(Path(content.path), content.document, frame, content.coordinate_scale)
