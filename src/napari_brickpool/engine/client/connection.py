"""`Connection`: a link to one server that comes back by itself, with the fields that were open."""

import threading
from contextlib import suppress
from typing import Any

from napari_brickpool.core.cancellation import (
    EXITING,
    POLL_SECONDS,
    abandonable,
    holding,
    pause,
    run_cancellable,
)
from napari_brickpool.core.errors import BrickpoolError, Cancelled
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.client.journal import Journal
from napari_brickpool.engine.client.link import NUMBERS, Link, LinkLost
from napari_brickpool.engine.client.routes import Route
from napari_brickpool.engine.wire.messages import Close
from napari_brickpool.model.queries import FieldId

_FIRST_PAUSE_SECONDS = 0.25


class Connection:
    def __init__(self, route: Route) -> None:
        self.route, self.journal = route, Journal()
        self.link: Link | None = None
        """The last one, which may have ended."""
        self.links = 0
        """How many there have been."""
        self._cause, self._is_wanted = "", False
        self._connecting, self._reconnecting = threading.Lock(), threading.Lock()

    @property
    def problem(self) -> str:
        """Say why no answer can come just now, or give an empty text."""
        link, name = self.link, self.route.address.server
        if link is not None and link.is_open and not link.is_silent:
            return ""
        state = "does not answer" if link is not None and link.is_open else "is lost"
        return (
            f"The link to {name} {state}. Your marks are safe, and the viewer reconnects by "
            f"itself. {self._cause}"
        ).strip()

    def note(self, address: ServerAddress) -> None:
        """Take an address's token, unless the present one works. The new one may be mistyped."""
        if self.problem:
            self.route.note(address)

    def connected(self) -> Link:
        """Give a link that is open, and try once to make one if there is none."""
        with holding(self._connecting):
            if self.link is None or not self.link.is_open:
                self._connect()
            assert self.link is not None
            return self.link

    def awaited(self, progress: Progress, *, is_patient: bool) -> Link:
        """Give a link that is open. A patient caller waits until it has come back."""
        while (link := self.link) is None or not link.is_open:
            if not (self._is_wanted and self.journal.open):
                return self.connected()
            if not is_patient:
                raise LinkLost(f"The link to {self.route.address.server} is lost.")
            progress(0, 0, "waiting for the server")
            pause(POLL_SECONDS)
        return link

    def close_fields(self, fields: tuple[FieldId, ...]) -> None:
        self.journal.forget(fields)
        if self.link is not None and fields:
            self.link.tell(Close(fields))

    def close(self) -> None:
        """End the link, and make no new one until something is asked."""
        self._is_wanted = False
        if self.link is not None:
            self.link.close()
        self.route.close()

    def _connect(self) -> None:
        link = None
        try:
            way = self.route.address.server, *self.route.open()
            link = abandonable(lambda: Link(*way, self._on_end))
            before = set(self.journal.open)
            fills = self.journal.replay(link)
        except BaseException:
            if link is not None:
                link.close()
            self.route.close()
            raise
        self.link, self.links, self._cause, self._is_wanted = link, self.links + 1, "", True
        self.close_fields(tuple(before - set(self.journal.open)))
        threading.Thread(None, _fill, "brickpool-refill", (link, fills), daemon=True).start()

    def _on_end(self) -> None:
        """It runs on the thread that read the link, which has nothing else left to do."""
        with self._reconnecting, suppress(Cancelled):
            run_cancellable(EXITING, self._reconnect)

    def _reconnect(self) -> None:
        seconds = _FIRST_PAUSE_SECONDS
        while self._is_wanted and self.journal.open and not (self.link and self.link.is_open):
            try:
                self.connected()
            except BrickpoolError as error:
                self._cause = str(error)
                pause(seconds)
                seconds = min(2 * seconds, self.route.longest_pause)


def _fill(link: Link, queries: list[Any]) -> None:
    for query in queries:
        with suppress(BrickpoolError):  # work that needs a brick meets the problem again
            link.ask(next(NUMBERS), query)
