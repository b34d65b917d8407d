"""Decide whether a sidecar is out of date, or is a snapshot of a source that has moved on."""

from dataclasses import dataclass
from functools import partial

from napari_brickpool.core.errors import BrickpoolError, unless_unreadable
from napari_brickpool.core.options import option
from napari_brickpool.io.manifest import manifests_in, read_manifest
from napari_brickpool.io.paths import Place
from napari_brickpool.io.remote.address import is_address
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.io.zarr import ome
from napari_brickpool.sources.provenance import (
    Source,
    has_usual_name,
    is_named_after,
    locate,
    locate_beside,
    packed_from,
)
from napari_brickpool.sources.sidecar_search import CACHE_FOLDER


@dataclass(frozen=True)
class _Origin:
    """Where one of a sidecar's channels came from."""

    channel: int
    place: Place
    index: int
    """The channel's place in the source."""
    is_beside: bool
    """Whether the sidecar lies where it is taken for that source."""
    is_namesake: bool


def check_is_current(sidecar: Sidecar, *, is_named: bool) -> str:
    """Compare a sample of a sidecar with its sources, where they can be read.

    A sidecar that stands in for a changed source is refused. It stands in for the source beside
    it if it was found in a folder (not `is_named`), or if its name says so. Any other is a
    snapshot that the user asked for: this returns a note that it is older, or else empty text.
    """
    recorded = _origins(sidecar, packed_from(sidecar.path, sidecar.meta))
    has_store = any(each.is_beside and ome.is_array(each.place) for each in recorded)
    named = [] if has_store else _origins(sidecar, packed_from(sidecar.path, None))
    # A pack of another sidecar does not say whether that one was masked. A fetch does.
    is_repacked = bool(sidecar.meta.extras.sources and not sidecar.meta.extras.fetched)
    note = ""
    for origin in (*recorded, *named):
        from napari_brickpool.sources.spot_check import difference  # zarr starts slowly

        source = origin.channel, origin.place, origin.index
        has_unknown_mask = is_repacked and origin not in recorded
        if not (
            found := unless_unreadable(partial(difference, sidecar, *source, has_unknown_mask))
        ):
            continue
        if origin.is_beside and (origin.is_namesake or not is_named):
            keep = (
                "move the sidecar to another folder" if origin.is_namesake else "give its own path"
            )
            raise BrickpoolError(
                f"{sidecar.path} is out of date: {found}. Pack it again in its place "
                f"({option('force', True)}), with any mask or window that it had. To see the older "
                f"values, {keep}."
            )
        note = note or f"{sidecar.path} is a snapshot of a source that has changed since: {found}."
    return note


def _origins(sidecar: Sidecar, sources: list[Source]) -> list[_Origin]:
    def origin(channel: int, recorded: str, index: int) -> _Origin | None:
        # What has a remote sidecar's name here is another fetch of it, and may be the older one.
        place = locate(recorded, sidecar)
        if place is None or (is_address(recorded) and not ome.is_array(place)):
            return None
        is_beside = place == locate_beside(recorded, sidecar) or _is_cache_of(sidecar, place)
        is_namesake = has_usual_name(sidecar.path) or is_named_after(sidecar.path, recorded)
        return _Origin(channel, place, index, is_beside, is_namesake)

    found = (unless_unreadable(partial(origin, n, *each)) for n, each in enumerate(sources))
    return list(filter(None, found)) if len(sources) == sidecar.channels else []


def _is_cache_of(sidecar: Sidecar, array: Place) -> bool:
    """Whether the fitter would take it for that array. The caches of earlier runs stay valid."""
    if (run := sidecar.path.parent).parent.name != CACHE_FOLDER:
        return False
    manifests = (path for folder in array.parents[:3] for path in manifests_in(folder))
    return any(read_manifest(path).identity() == run.name for path in manifests)
