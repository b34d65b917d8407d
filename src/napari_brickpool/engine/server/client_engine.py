"""`ClientEngine`: the engine that a server keeps for one client."""

import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.engine.pools import Pools
from napari_brickpool.engine.wire.messages import (
    IDS_PER_REQUEST,
    MOST_FIELDS,
    MOST_PIXELS,
    Made,
    is_about_own_files,
)
from napari_brickpool.io.paths import digest
from napari_brickpool.model.queries import FieldId, Query
from napari_brickpool.model.queries.casting import Pick, Render
from napari_brickpool.model.queries.loading import Load
from napari_brickpool.model.queries.viewing import Status, TileRequest

_NEW_IDS: ContextVar[Iterator[FieldId]] = ContextVar("new ids")


class ClientEngine(LocalEngine):
    """It has its own fields and their caches, so that no client disturbs another's view."""

    def __init__(self, pools: Pools) -> None:
        super().__init__()
        self.pools = pools

    def answer(self, number: int, query: Query[Any] | TileRequest, progress: Progress) -> Any:
        """Answer the request of that number, unless it asks for what a server never does."""
        _check(query)
        if isinstance(query, TileRequest):
            # Layers of two clients may have one name.
            viewer = None if query.viewer is None else hash((id(self), query.viewer))
            return self.tile(replace(query, viewer=viewer))
        if self.made_by(number):
            raise BrickpoolError("That request has been made before.")
        _NEW_IDS.set(count(number * IDS_PER_REQUEST))
        answer = self.run(query, progress)
        if len(self._found) > MOST_FIELDS and self.made_by(number):
            raise BrickpoolError(
                f"A client may have {MOST_FIELDS:,} fields open. Open a folder that holds fewer."
            )
        return answer

    def made_by(self, number: int) -> list[FieldId]:
        return [each for each in list(self._found) if each // IDS_PER_REQUEST == number]

    def about(self, number: int) -> dict[FieldId, Made]:
        made = self.made_by(number)
        return {f: Made(self.footprint(f), self.inputs(f), self._version(f)) for f in made}

    def _version(self, field: FieldId) -> str:
        if (held := self._held.get(field)) is None:
            return ""
        source, region = held.pool.storage.source, held.pool.storage.region
        if (sidecar := source.sidecar) is None:
            return digest([each.volume.version(region) for each in source.members])
        # With checksums, a copy of a sidecar counts as the same.
        return digest(sidecar.fingerprint, sidecar.checksums is None and sidecar.version)

    def statuses(self) -> dict[FieldId, Status]:
        return {field: held.status() for field, held in self._held.copy().items()}

    def close_all(self) -> None:
        self.close(*reversed(list(self._found)))

    def _new_id(self) -> FieldId:
        return next(_NEW_IDS.get())


def _check(query: Query[Any] | TileRequest) -> None:
    if is_about_own_files(query):
        raise BrickpoolError("A server reads and writes none of a user's own files.")
    if isinstance(query, Load) and query.scheduler is not None:
        raise BrickpoolError("A server connects to no cluster. Leave the scheduler out.")
    attached = getattr(query, "attached", None)
    if attached is not None and not isinstance(attached.array, np.ndarray):
        raise BrickpoolError("A server takes only NumPy's own arrays.")
    sides: Any = query.sight.shot.camera.size if isinstance(query, Render | Pick) else ()
    if isinstance(query, TileRequest):
        sides = np.ceil(np.divide(query.region.shape, np.maximum(query.steps, 1))).tolist()
    if math.prod(sides) > MOST_PIXELS:
        raise BrickpoolError(
            f"A server gives at most {MOST_PIXELS:,} pixels at once. Ask for fewer."
        )
