"""`LocalEngine`: the engine that works in this process."""

import traceback
from functools import singledispatch
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, listening, silent
from napari_brickpool.engine.protocol import Answer
from napari_brickpool.model.queries import FieldId, Query, Selection
from napari_brickpool.model.queries.viewing import Status, Tile, TileRequest

if TYPE_CHECKING:
    from napari_brickpool.engine.held_field import HeldField
    from napari_brickpool.sources.found_field import FoundField

_CLOSED = "That field is closed. Open it again."


@singledispatch
def answer(query: Query[Any], engine: "LocalEngine", progress: Progress) -> Any:
    """Each function in `engine/answers` registers here for the type of query that it answers."""
    raise NotImplementedError(type(query).__name__)


class LocalEngine:
    """It implements `Engine`. Its other methods are for the functions in `engine/answers`."""

    def __init__(self) -> None:
        self._ids = count(1)
        self._found: dict[FieldId, FoundField] = {}
        self._held: dict[FieldId, HeldField] = {}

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
        self._found[field := next(self._ids)] = found
        if held is not None:
            self._held[field] = held
        return field

    def found(self, field: FieldId) -> "FoundField":
        if (found := self._found.get(field)) is None:
            raise BrickpoolError(_CLOSED)
        return found

    def chosen(self, selection: Selection) -> list["FoundField"]:
        return [self.found(field).of_kind(kind) for field, kind in selection.chosen.items()]

    def held(self, field: FieldId) -> "HeldField":
        if (held := self._held.get(field)) is None:
            raise BrickpoolError(_CLOSED)
        return held
