"""Quick questions about a path or address. They contact no server, and import no torch."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.io.manifest import MANIFEST_SUFFIX
from napari_brickpool.io.paths import SERVER_SCHEMES, unwrapped, user_place
from napari_brickpool.io.remote.address import is_address
from napari_brickpool.model.names import LAYER_SCHEME, WORKSPACE_SUFFIX
from napari_brickpool.model.queries.finding import SAMPLES
from napari_brickpool.sources.discovery import holds_zarr
from napari_brickpool.sources.sidecar_search import holds_sidecars, is_sidecar


def tidy(text: str) -> str:
    """Give typed text as a whole path, or as an address without its login, query or token."""
    if text.startswith(LAYER_SCHEME):
        return text
    with suppress(BrickpoolError):
        return str(ServerAddress.parse(text) or user_place(text))
    return text if text in SAMPLES else ""


def is_on_a_server(text: str) -> bool:
    """Say whether it is an address of a `brickpool serve`, however broken."""
    return unwrapped(text).lower().startswith(SERVER_SCHEMES)


def wherever_served(text: str) -> str:
    """Give what `tidy` does, but of a server's address only the path, since its port changes."""
    address = ServerAddress.parse(text)
    return tidy(text) if address is None else address.path


def is_workspace(path: str) -> bool:
    return not path.startswith(LAYER_SCHEME) and tidy(path).lower().endswith(WORKSPACE_SUFFIX)


def is_local_sidecar(path: str) -> bool:
    return is_sidecar(Path(path))


def is_only_ours(path: str) -> bool:
    """Say whether no other reader could use it. A broken one counts, so that it is explained."""
    return path.lower().endswith((MANIFEST_SUFFIX, WORKSPACE_SUFFIX)) or holds_sidecars(path)


def may_be_ours(path: str) -> bool:
    """An address is judged by its looks alone."""
    if is_on_a_server(path):
        return True
    if is_address(path):
        suffix = PurePosixPath(path.partition("://")[2].partition("?")[0].partition("/")[2]).suffix
        return suffix in ("", ".zarr", ".json") or suffix.startswith(".respool")
    return path in SAMPLES or is_only_ours(path) or holds_zarr(path)
