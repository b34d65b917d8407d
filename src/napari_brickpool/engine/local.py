"""`LocalEngine`: the engine that works in this process."""

import traceback
from collections.abc import Iterable
from functools import cached_property, singledispatch
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, listening, silent
from napari_brickpool.core.region import Region
from napari_brickpool.engine.protocol import Answer
from napari_brickpool.model.queries import FieldId, Query, Selection
from napari_brickpool.model.queries.finding import Footprint
from napari_brickpool.model.queries.viewing import Status, Tile, TileRequest
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.inputs import inputs_of

if TYPE_CHECKING:
    from napari_brickpool.engine.held_field import HeldField
    from napari_brickpool.engine.pools import Pools
    from napari_brickpool.sources.found_field import FoundField

CLOSED = "That field is closed. Open it again."


@singledispatch
def answer(query: Query[Any], engine: "LocalEngine", progress: Progress) -> Any:
    """Each function in `engine/answers` registers here for the type of query that it answers."""
    raise NotImplementedError(type(query).__name__)


class LocalEngine:
    """It implements `Engine`. Its other methods are for the functions in `engine/answers`."""

    latency = 0.0

    def __init__(self) -> None:
        self._ids = count(1)
        self._found: dict[FieldId, FoundField] = {}
        self._held: dict[FieldId, HeldField] = {}

    @cached_property
    def pools(self) -> "Pools":
        from napari_brickpool.engine.pools import Pools  # it needs torch

        return Pools()

    def run(self, query: Query[Answer], progress: Progress = silent) -> Answer:
        # Answers are imported on demand, because those that need torch take seconds.
        import_module(type(query).__module__.replace("model.queries", "engine.answers"))
        held = list(self._held.values())
        try:
            with listening(progress):
                return cast(Answer, answer(query, self, progress))
        except BrickpoolError as error:
            traceback.clear_frames(error.__traceback__)  # they would keep device memory alive
            raise
        finally:
            for field in held:  # one that was closed meanwhile kept its memory for this work
                field.release_if_closed()

    def tile(self, request: TileRequest) -> Tile:
        mask = None if request.field.mask is None else self.held(request.field.mask)
        return self.held(request.field.id).tile(request, mask)

    def status(self, field: FieldId) -> Status:
        return self.held(field).status()

    def close(self, *fields: FieldId) -> None:
        for field in fields:
            self._found.pop(field, None)
            if (held := self._held.pop(field, None)) is not None:
                held.close()

    def keep(self, found: "FoundField", held: "HeldField | None" = None) -> FieldId:
        self._found[field := self._new_id()] = found
        if held is not None:
            self._held[field] = held
            for each in (held, *held.finer):
                self.pools.count(each.pool)
        return field

    def _new_id(self) -> FieldId:
        return next(self._ids)

    def found(self, field: FieldId) -> "FoundField":
        if (found := self._found.get(field)) is None:
            raise BrickpoolError(CLOSED)
        return found

    def chosen(self, selection: Selection) -> list["FoundField"]:
        return [self.found(field).of_kind(kind) for field, kind in selection.chosen.items()]

    def footprint(self, field: FieldId) -> Footprint:
        if (held := self._held.get(field)) is not None:
            return held.placement.footprint(held.region)
        source = self.found(field).source
        return Placement.alone(source).footprint(Region.whole(source.shape))

    def inputs(self, field: FieldId) -> tuple[str, ...]:
        """List the local files and folders that a field comes from, which nothing may replace."""
        places = inputs_of([self.found(field).source])
        return tuple(str(each) for each in places if isinstance(each, Path))

    def still_held(self, fields: Iterable[FieldId]) -> list["HeldField"]:
        """Leave out those that were closed meanwhile, whose memory is free anyway."""
        return list(filter(None, map(self._held.get, fields)))

    def held(self, field: FieldId) -> "HeldField":
        if (held := self._held.get(field)) is None:
            raise BrickpoolError(CLOSED)
        return held
