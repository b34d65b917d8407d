"""`RemoteEngine`: the engine that asks a server, and keeps the user's own files on this machine."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, silent
from napari_brickpool.engine.client import downloads
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.client.connection import Connection
from napari_brickpool.engine.client.link import NUMBERS, Link, LinkLost
from napari_brickpool.engine.client.routes import Route
from napari_brickpool.engine.client.screen_tiles import ScreenTiles
from napari_brickpool.engine.local import CLOSED, LocalEngine
from napari_brickpool.engine.protocol import Answer
from napari_brickpool.engine.wire.messages import Made, is_about_own_files
from napari_brickpool.model.queries import FieldId, Query, finding
from napari_brickpool.model.queries.loading import Loaded
from napari_brickpool.model.queries.sidecars import Pack
from napari_brickpool.model.queries.viewing import (
    Preview,
    SpacingStyle,
    Status,
    Tile,
    TileRequest,
)
from napari_brickpool.sources.cells import read_cells

Result = TypeVar("Result")

_OPENING = (
    finding.Discover | finding.FindCt | finding.FindOne | finding.Describe | finding.CheckView
)
_HURRIED = finding.Plan | SpacingStyle
"""The window asks these itself, and so they do not wait for a server that is silent."""
_ARRIVALS_PER_LINK = 2**40


class _AtHome(LocalEngine):
    """It answers queries about the user's own files, from what the server has said of fields."""

    def __init__(self, made: Callable[[FieldId], Made]) -> None:
        super().__init__()
        self._made = made

    def footprint(self, field: FieldId) -> finding.Footprint:
        return self._made(field).footprint

    def inputs(self, field: FieldId) -> tuple[str, ...]:
        return self._made(field).inputs


class RemoteEngine:
    """It implements `Engine`. A path in a query is one of the server's, or an address on it.

    While the link is lost, work on a background thread waits for it, and the main thread's raises.
    """

    def __init__(self, route: Route) -> None:
        self.connection = Connection(route)
        self._home, self._tiles = _AtHome(self._made), ScreenTiles(self._fetch)
        self._in_colour: set[FieldId] = set()
        self._links_seen = 0

    @property
    def latency(self) -> float:
        return self.connection.link.latency if self.connection.link else 0

    def run(self, query: Query[Answer], progress: Progress = silent) -> Answer:
        is_own_pack = isinstance(query, Pack) and isinstance(query.source, str)
        if is_about_own_files(query) or is_own_pack or isinstance(query, finding.ListBricks):
            return self._home.run(query, progress)
        work: Callable[..., Any] = partial(self._ask, progress=progress)
        if isinstance(query, _OPENING):
            return cast(Answer, self._open(query, progress))
        if isinstance(query, downloads.Saving | Pack):
            known = self.connection.journal.open.values()
            inputs = [Path(each) for made in known for each in made.inputs]
            save = downloads.pack if isinstance(query, Pack) else downloads.export
            work = partial(save, inputs=inputs, progress=progress)
        elif isinstance(query, Preview) and query.offset is not None and query.cells.strip():
            cells = read_cells(query.cells.strip())  # they may be a file of this machine
            query = replace(query, cells=",".join(map(str, cells)))  # type: ignore[assignment]
        return cast(Answer, self._on_link(lambda link: work(link, query), progress))

    def tile(self, request: TileRequest) -> Tile:
        if not request.screen_step:
            return self._on_link(partial(self._tile, request), silent)[0]
        connection, ref = self.connection, request.field
        self._made(ref.id)
        if self._links_seen != (links := connection.links):  # the data may have changed meanwhile
            self._links_seen = links
            self._tiles.forget(lambda field: True)
        return self._tiles.tile(
            request,
            self._arrivals(request),
            is_rgba=ref.id in self._in_colour,
            is_local=bool(connection.link and connection.link.is_local),
            is_up=not connection.problem,
        )

    def status(self, field: FieldId) -> Status:
        self._made(field)
        connection, (arrivals, is_fetching, problems) = self.connection, self._tiles.news(field)
        problem = connection.problem or connection.journal.lost.get(field, "")
        own = connection.link and connection.link.state.statuses.get(field)
        own = own or Status(False, False, 0, (), "")
        # A link that goes or comes is news too, since what stands in for a tile depends on it.
        arrivals += own.arrivals + (2 * (connection.links - 1) + bool(problem)) * _ARRIVALS_PER_LINK
        is_busy = (own.is_prefetching or is_fetching) and not problem
        failures = (problem,) if problem else own.failures + problems
        return Status(own.is_resident, is_busy, arrivals, failures, own.caution)

    def close(self, *fields: FieldId) -> None:
        self.connection.close_fields(fields)
        self._tiles.forget(fields.__contains__)
        self._in_colour.difference_update(fields)

    def _made(self, field: FieldId) -> Made:
        if (made := self.connection.journal.open.get(field)) is None:
            raise BrickpoolError(CLOSED)
        return made

    def _on_link(self, work: Callable[[Link], Result], progress: Progress) -> Result:
        is_patient = threading.current_thread() is not threading.main_thread()
        while True:
            link = self.connection.awaited(progress, is_patient=is_patient)
            try:
                return work(link)
            except LinkLost:
                if not is_patient or link.is_open or not self.connection.journal.open:
                    raise

    def _ask(self, link: Link, query: Query[Any], progress: Progress) -> Any:
        journal, number = self.connection.journal, next(NUMBERS)
        journal.note_follow_up(query)
        reply = link.ask(number, query, progress, is_hurried=isinstance(query, _HURRIED))
        journal.note(number, query, reply)
        made = reply.answer if isinstance(reply.answer, tuple) else (reply.answer,)
        self._in_colour |= {f.id for f in made if isinstance(f, Loaded) and f.kind.is_directional}
        return reply.answer

    def _open(self, query: Any, progress: Progress) -> Any:
        """Send the addresses in a query as paths, and name what is found by addresses again."""
        route, addresses = self.connection.route, []

        def path_of(text: str) -> str:
            if (address := ServerAddress.parse(text)) is None:
                return text
            addresses.append(address)
            return address.path

        def named(found: finding.Found) -> finding.Found:
            source = str(replace(route.address, path=found.source)) if addresses else found.source
            return replace(found, source=source)

        if isinstance(query, finding.Discover):
            query = replace(query, paths=tuple(map(path_of, query.paths)))
        else:
            query = replace(query, path=path_of(query.path))
        if getattr(query, "ct", None):
            query = replace(query, ct=path_of(query.ct))
        link = self.connection.connected()
        route.allow(each.path for each in addresses)
        answer = self._ask(link, query, progress)
        if isinstance(answer, finding.Listing):
            return replace(answer, fields=tuple(map(named, answer.fields)))
        return named(answer) if isinstance(answer, finding.Found) else answer

    def _arrivals(self, request: TileRequest) -> int:
        statuses = self.connection.link.state.statuses if self.connection.link else {}
        return sum(
            statuses[f].arrivals for f in (request.field.id, request.field.mask) if f in statuses
        )

    def _tile(self, request: TileRequest, link: Link) -> tuple[Tile, int]:
        is_hurried = threading.current_thread() is threading.main_thread()
        before = self._arrivals(request)
        return link.ask(next(NUMBERS), request, is_hurried=is_hurried).answer, before

    def _fetch(self, request: TileRequest) -> tuple[Tile, int]:
        return self._tile(request, self.connection.awaited(silent, is_patient=False))
