"""`Journal`: how a client's open fields were made, so that a new connection can make them again."""

import threading
from dataclasses import dataclass, field, replace
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.client.link import NUMBERS, Link, LinkLost
from napari_brickpool.engine.wire.messages import Close, Made, Reply
from napari_brickpool.model.queries import FieldId, Query
from napari_brickpool.model.queries.finding import Listing
from napari_brickpool.model.queries.loading import Fill, Load, Reload
from napari_brickpool.model.queries.solving import FillEstimate


@dataclass
class _Entry:
    query: Query[Any]
    ids: set[FieldId]
    outline: object
    follow_ups: dict[type, Reload | Fill | FillEstimate] = field(default_factory=dict)
    """The last of each type."""


class Journal:
    def __init__(self) -> None:
        self.open: dict[FieldId, Made] = {}
        self.lost: dict[FieldId, str] = {}
        """Why some of the open fields could not be made again."""
        self._entries: dict[int, _Entry] = {}
        self._lock = threading.Lock()

    def note(self, number: int, query: Query[Any], reply: Reply) -> None:
        with self._lock:
            if reply.made:
                self._entries[number] = _Entry(query, set(reply.made), _outline(reply))
                self.open = self.open | reply.made

    def note_follow_up(self, query: Query[Any]) -> None:
        if isinstance(query, Reload | Fill | FillEstimate):
            fields = (query.normals,) if isinstance(query, FillEstimate) else query.fields
            for entry in list(self._entries.values()):
                if entry.ids.intersection(fields):
                    entry.follow_ups[type(query)] = query

    def forget(self, fields: tuple[FieldId, ...]) -> None:
        """An entry stays while a field of its own is open, or one that was loaded from those."""
        with self._lock:
            self.open = {each: made for each, made in self.open.items() if each not in fields}
            self.lost = {each: why for each, why in self.lost.items() if each in self.open}
            needed = set(self.open)
            for number, entry in reversed(list(self._entries.items())):
                if needed.isdisjoint(entry.ids):
                    del self._entries[number]
                elif isinstance(entry.query, Load):
                    needed.update(entry.query.selection.chosen, entry.query.selection.among)

    def replay(self, link: Link) -> list[Query[Any]]:
        """Make the fields again under their old ids, and give the queries that would fill them."""
        entries = self._entries.copy()
        lost: dict[FieldId, str] = {}
        fills: list[Query[Any]] = []
        for number, entry in entries.items():
            try:
                if _outline(link.ask(number, entry.query)) != entry.outline:
                    link.drop(number)
                    raise BrickpoolError("Its files have changed since it was opened.")
                for query in entry.follow_ups.values():
                    if not isinstance(query, FillEstimate):
                        query = replace(
                            query, fields=tuple(f for f in query.fields if f in self.open)
                        )
                    if isinstance(query, Reload):
                        link.ask(next(NUMBERS), query)
                    else:
                        fills.append(query)
            except LinkLost:
                raise
            except BrickpoolError as error:
                # The first cause is the true one. Later entries fail only for want of this one.
                cause = next(iter(lost.values()), f"Open the data again. {error}")
                lost |= dict.fromkeys(entry.ids, cause)
        self.lost = lost
        link.tell(Close(tuple({f for each in entries.values() for f in each.ids} - set(self.open))))
        return fills


def _outline(reply: Reply) -> object:
    """Give what must be the same for an id to mean the same field, with the same voxels."""
    answer = reply.answer.fields if isinstance(reply.answer, Listing) else reply.answer
    return [made.version for made in reply.made.values()], [
        (each.id, each.kind, each.shape, getattr(each, "path", ""), getattr(each, "finer", ()))
        for each in (answer if isinstance(answer, tuple) else (answer,))
    ]
