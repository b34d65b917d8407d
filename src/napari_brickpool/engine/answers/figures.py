"""Compute figures, and write them."""

from dataclasses import replace
from functools import partial

from napari_brickpool.analysis.annotations import annotations_of
from napari_brickpool.analysis.export import write_figure
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.answers.files import target_of
from napari_brickpool.engine.answers.viewing import computation_of, restyled
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.model.queries import figures as q
from napari_brickpool.model.queries.viewing import Written

_MOST_REQUESTS = 3


@answer.register
def _save_figure(query: q.SaveFigure, engine: LocalEngine, progress: Progress) -> list[Written]:
    if not 0 < len(query.requests) <= _MOST_REQUESTS:
        raise BrickpoolError(f"A figure shows one to three views, and not {len(query.requests)}.")
    computations = [computation_of(each, engine) for each in query.requests]
    first, target = query.requests[0].field, target_of(query.destination, engine)
    notes = annotations_of(
        query.marks or None, query.position, first.constants, query.position_text, query.title
    )
    notes = replace(notes, magnification=query.magnification)
    restyle = partial(restyled, query.styles)
    written = write_figure(computations, target, progress, query.colouring, restyle, notes)
    return [replace(written, means=engine.held(first.id).means)]
