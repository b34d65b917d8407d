"""Choose the engine for some sources: the local one, or that of the server that they name."""

import atexit
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.client.address import ServerAddress, without_secrets
from napari_brickpool.engine.protocol import Engine

if TYPE_CHECKING:
    from napari_brickpool.engine.client.remote import RemoteEngine

_BY_SERVER: dict[str, "RemoteEngine"] = {}


def engine_for(sources: Iterable[str | None], local: Engine) -> Engine:
    """Give the engine that can open all of `sources`. It connects only once it is asked something.

    A token in an address is remembered until the process ends.
    """
    addresses = [ServerAddress.parse(each) for each in sources if each is not None]
    if len(servers := {each.server if each else "" for each in addresses}) > 1:
        server = max(servers)
        raise BrickpoolError(
            f"Fields that are used together must all come from {server}, or none of them. Name "
            f"each by its path on that machine, as in {server}/data/second-run."
        )
    if not (addresses and (first := addresses[0])):
        return local
    from napari_brickpool.engine.client.remote import RemoteEngine
    from napari_brickpool.engine.client.routes import Route, SshRoute

    if first.server not in _BY_SERVER:
        _BY_SERVER[first.server] = RemoteEngine(
            (SshRoute if first.scheme == "ssh" else Route)(first)
        )
    for each in filter(None, addresses):
        _BY_SERVER[first.server].connection.note(each)
    return _BY_SERVER[first.server]


def without_token(source: str) -> str:
    with suppress(BrickpoolError):
        return str(ServerAddress.parse(source) or source)
    return without_secrets(source)


def disconnect_unused() -> None:
    """End the connections that have no open field, and so any server that was started for them."""
    for connection in (each.connection for each in _BY_SERVER.values()):
        if not connection.journal.open:
            connection.close()


@atexit.register
def _disconnect_all() -> None:
    for engine in _BY_SERVER.values():
        engine.connection.close()
