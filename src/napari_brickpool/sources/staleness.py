"""Decide whether a sidecar is out of date, or is a deliberate snapshot of a changed source."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from napari_brickpool.core.errors import BrickpoolError, option, unless_unreadable
from napari_brickpool.io.manifest import manifests_in, read_manifest
from napari_brickpool.io.paths import Place
from napari_brickpool.io.remote.address import is_address
from napari_brickpool.io.sidecar.reader import Sidecar, open_sidecar
from napari_brickpool.io.zarr import ome
from napari_brickpool.sources.provenance import (
    Source,
    is_named_after,
    locate,
    packed_from,
    places_beside,
    recorded_paths,
)
from napari_brickpool.sources.sidecar_search import CACHE_FOLDER, is_sidecar


class OutOfDate(BrickpoolError):
    """A sidecar differs from the source that it stands in for."""


@dataclass(frozen=True)
class _Origin:
    """The present location of the source of one of a sidecar's channels."""

    channel: int
    place: Place
    index: int
    """The channel's index in the source."""
    is_store: bool
    is_beside: bool
    """Whether the sidecar lies where the fitter would use it in place of that source."""
    shares_name: bool


def check_is_current(sidecar: Sidecar, *, by_own_path: bool) -> str:
    """Compare a sample of a sidecar with its sources, where they can be read.

    A sidecar that stands in for a changed source is refused. It stands in for the source beside
    it if its name says so, or if it was found in a folder and not given `by_own_path`. Any other is
    a snapshot that the user asked for: this returns a note that it is older, or else empty text.
    A sidecar that was made from an outdated sidecar, as source or mask, is a snapshot too.
    """
    if note := _compare(sidecar, by_own_path=by_own_path):
        return note
    for earlier in _earlier_sidecars(sidecar):
        try:
            note = _compare(earlier, by_own_path=True)
        except OutOfDate as error:
            note = str(error)
        if note:
            return f"{sidecar.path} is a snapshot, made from a sidecar that is not current. {note}"
    return ""


def _earlier_sidecars(sidecar: Sidecar) -> Iterator[Sidecar]:
    """Yield the sidecars that it was packed from or masked with, and theirs in turn."""

    def opened(recorded: str, later: Sidecar) -> Sidecar | None:
        place = None if is_address(recorded) else locate(recorded, later)
        if place is None or place in seen or not is_sidecar(place):
            return None
        seen.add(place)
        return open_sidecar(place)

    waiting, seen = [sidecar], {sidecar.path}
    while waiting:
        later = waiting.pop()
        # Other packers take only Zarr stores, and they leave no `sources`.
        for recorded in recorded_paths(later.meta) if later.meta.extras.sources else ():
            if earlier := unless_unreadable(partial(opened, recorded, later)):
                waiting.append(earlier)
                yield earlier


def _compare(sidecar: Sidecar, *, by_own_path: bool) -> str:
    recorded = _origins(sidecar, packed_from(sidecar.path, sidecar.meta))
    # Whatever it was packed from, the fitter takes it for the store that its name implies.
    has_store = any(each.is_beside and each.is_store for each in recorded)
    implied = [] if has_store else _origins(sidecar, packed_from(sidecar.path, None))
    # A pack of another sidecar does not say whether that one was masked. A fetch does.
    is_repacked = bool(sidecar.meta.extras.sources and not sidecar.meta.extras.fetched)
    note = ""
    for origin in (*recorded, *implied):
        from napari_brickpool.sources.spot_check import difference  # zarr starts slowly

        source = origin.channel, origin.place, origin.index
        compare = partial(difference, sidecar, *source, is_repacked and origin in implied)
        if not (found := unless_unreadable(compare)):
            continue
        if origin.is_beside and (origin.shares_name or not by_own_path):
            keep = "move it to another folder" if origin.shares_name else "open it by its own path"
            raise OutOfDate(
                f"{sidecar.path} is out of date: {found}. If the source is right, pack the "
                f"sidecar again in its place ({option('force', True)}), with any mask or window "
                f"that it had. To use the sidecar as it is, {keep}."
            )
        note = note or f"{sidecar.path} is a snapshot, older than its source: {found}."
    return note


def _origins(sidecar: Sidecar, sources: list[Source]) -> list[_Origin]:
    def origin(channel: int, recorded: str, index: int) -> _Origin | None:
        if (place := locate(recorded, sidecar)) is None:
            return None
        is_store = ome.is_array(place)
        if is_address(recorded) and not is_store:
            return None  # another fetch of the same remote sidecar, which may be the older one
        is_beside = place in places_beside(recorded, sidecar) or _is_cache_of(sidecar, place)
        shares_name = any(is_named_after(sidecar.path, path) for path, _ in sources)
        return _Origin(channel, place, index, is_store, is_beside, shares_name)

    found = (unless_unreadable(partial(origin, n, *each)) for n, each in enumerate(sources))
    return list(filter(None, found)) if len(sources) == sidecar.channels else []


def _is_cache_of(sidecar: Sidecar, array: Place) -> bool:
    """Whether the fitter would use the sidecar for `array`. Caches of earlier runs stay valid."""
    if (run := sidecar.path.parent).parent.name != CACHE_FOLDER:
        return False
    manifests = (path for folder in array.parents[:3] for path in manifests_in(folder))
    return any(read_manifest(path).identity() == run.name for path in manifests)
