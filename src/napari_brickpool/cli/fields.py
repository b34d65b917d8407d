"""Find a command's field and its mask, and load them under one budget."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, format_shape
from napari_brickpool.engine.choosing import without_token
from napari_brickpool.engine.protocol import Engine
from napari_brickpool.model.queries import FieldId, FieldRef, Selection
from napari_brickpool.model.queries.finding import FindOne, OneField
from napari_brickpool.model.queries.loading import Fill, Load


def find_masks(
    engine: Engine, found: OneField, path: str, where: str | None, where_field: str | None
) -> list[OneField]:
    """Give none or one. `path` is the field's own, which --where-field alone looks in."""
    if where is None and where_field is None:
        return []
    mask = engine.run(FindOne(place := path if where is None else where, where_field))
    if mask.shape != found.shape:
        raise BrickpoolError(
            f"The mask in {without_token(place)} is {format_shape(mask.shape)} voxels, and the "
            f"field {format_shape(found.shape)}. Give one of the same shape."
        )
    return [mask]


@contextmanager
def loaded(
    engine: Engine,
    fields: Sequence[OneField],
    device: str,
    memory: str | None,
    scheduler: str | None = None,
    *,
    fills: bool,
) -> Iterator[FieldRef]:
    """Load a field and any mask. Unless it `fills` them, the work fetches its own bricks."""
    region = fields[0].region
    with loaded_together(engine, fields, region, device, memory, scheduler, fills=fills) as ids:
        yield FieldRef(ids[0], fields[0].constants, mask=next(iter(ids[1:]), None))


@contextmanager
def loaded_together(
    engine: Engine,
    fields: Sequence[OneField],
    region: Region,
    device: str,
    memory: str | None,
    scheduler: str | None = None,
    *,
    fills: bool = True,
    compares: bool = False,
) -> Iterator[list[FieldId]]:
    """Load fields under one budget. Ids that are added to the list are closed with them."""
    warn(*dict.fromkeys(caution for each in fields for caution in each.cautions))
    selection, ids = Selection({each.id: each.kind for each in fields}), []
    try:
        with progress_bar("Loading bricks") as progress:
            query = Load(selection, region, device, memory, scheduler=scheduler, compares=compares)
            ids += [each.id for each in engine.run(query, progress)]
            if fills and scheduler is None:
                engine.run(Fill(tuple(ids)), progress)
        yield ids
        warn(*(engine.status(each).caution for each in ids))
    finally:
        engine.close(*ids)
