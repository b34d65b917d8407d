"""The messages between a client and a server, and the limits that a server sets on them.

A client gives each request a number, and everything about that request travels under it.
Messages that belong to no request travel under the number 0.
"""

from dataclasses import field
from typing import Any

from napari_brickpool.core.errors import BrickpoolError, Cancelled, DoesNotFit
from napari_brickpool.core.sizes import GIB, MIB
from napari_brickpool.model.queries import FieldId, Message, Query, files, marks
from napari_brickpool.model.queries.finding import Footprint
from napari_brickpool.model.queries.viewing import Status, TileRequest

MOST_CLIENTS = 32
MOST_REQUESTS = 64
"""One client may have so many under way at once."""
MOST_FIELDS = 4096
"""One client may have so many open, found or loaded."""
MOST_REQUEST_BYTES, MOST_ANSWER_BYTES = 512 * MIB, 2 * GIB
"""These hold for each message, and for all of one client's that are on their way together."""
MOST_PIXELS = 2**27
"""Of one tile, or of one 3-D picture."""
FILE_PIECE_BYTES = 8 * MIB

IDS_PER_REQUEST = 2**20
"""The fields that a request makes count up from its number times this.

So the same request gives the same ids on a server that was restarted.
"""


class UnknownArray(BrickpoolError):
    """A message names an array that was sent before, and the receiver no longer has it."""


ERRORS = {each.__name__: each for each in (BrickpoolError, Cancelled, DoesNotFit, UnknownArray)}


def is_about_own_files(query: object) -> bool:
    """Say whether a query reads or writes the user's own files, so that no server may answer it."""
    return type(query).__module__ in (files.__name__, marks.__name__)


class Ask(Message):
    query: Query[Any] | TileRequest
    wants_draft: bool = False


class Close(Message):
    fields: tuple[FieldId, ...]


class RingOffer(Message):
    """The server's first message. It says where a client on the same machine finds its ring."""

    process: int
    descriptor: int
    mark: bytes
    """The ring begins with these random bytes."""


class RingAnswer(Message):
    is_attached: bool


class State(Message):
    """It is sent when it changes, and once a second to show that the server is there."""

    serial: int
    """A long reply can be overtaken, so the highest number is the newest state."""
    statuses: dict[FieldId, Status]
    progress: dict[int, tuple[int, int, str]]
    """The last report of each request under way."""


class Made(Message):
    """What a client keeps of a new field, so that it can place and save marks on its own."""

    footprint: Footprint
    inputs: tuple[str, ...]
    version: str
    """Of a loaded field's files. After a reconnect it shows whether those have changed."""


class Reply(Message):
    state: State
    answer: Any = None
    error: tuple[str, str] | None = None
    """Its key in `ERRORS`, and its text."""
    made: dict[FieldId, Made] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)
    """The sizes of the files that an export wrote into the server's scratch folder."""
    is_draft: bool = False


class FetchFile(Query[bytes]):
    """Give a piece of one of a reply's files. They stay until that request is dropped."""

    request: int
    name: str
    offset: int
