"""Keep a server's reads inside the folders that it serves. Other processes read anywhere."""

import os
from pathlib import Path

from napari_brickpool.core.errors import BrickpoolError

_served: list[Path] = []


def serve_also(place: Path) -> None:
    """From the first call on, this process reads data only at or under the places given here."""
    _served.append(Path(os.path.realpath(place)))


def is_confined() -> bool:
    return bool(_served)


def is_served(place: object) -> bool:
    """Say whether a place may be read, once its links are followed. No address may."""
    if not _served:
        return True
    return isinstance(place, Path) and any(
        map(Path(os.path.realpath(place)).is_relative_to, _served)
    )


def is_out_of_sight(place: object) -> bool:
    """Say whether a place is not served, and is not reached by a link from one that is either."""
    return not (is_served(place) or any(map(is_served, getattr(place, "parents", ()))))


def check_served(place: object) -> None:
    if not is_served(place):
        how = "lies" if is_out_of_sight(place) else "leads"
        raise BrickpoolError(
            f"{place} {how} outside the folders that this server reads. If it lies on the server's "
            "machine, give it to `brickpool serve` too. With ssh://, open a folder that holds it."
        )
