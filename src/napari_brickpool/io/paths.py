"""Parse the paths and addresses that users give, and inspect local and remote files alike."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.atomic_write import unfinished
from napari_brickpool.io.confinement import check_served, is_out_of_sight
from napari_brickpool.io.remote.address import MAX_ENTRIES, Address, is_address
from napari_brickpool.io.remote.web import Stamp

PathLike = str | os.PathLike[str]
Place = Path | Address
PlaceLike = PathLike | Address

TIFF_SUFFIXES = (".tif", ".tiff")
ARRAY_SUFFIXES = (".npy", *TIFF_SUFFIXES)

SERVER_SCHEMES = ("ws://", "ssh://")

FETCH_AGAIN = "Copy or download it again, or make it anew."

_LIKE_AN_ADDRESS = re.compile(r"/((https?|s3):|[\w.-]+:\d+|www\.[\w.-]+)/", re.IGNORECASE)


def user_place(place: PlaceLike) -> Place:
    """Parse a typed path or address, which may carry quotes, spaces or `~`. No server is asked."""
    if isinstance(place, Address):
        return place
    try:
        text = os.fsdecode(place)
    except TypeError:
        raise BrickpoolError(f"Expected a path, and got a {type(place).__name__}.") from None
    if not os.path.lexists(text):
        text = unwrapped(text)
        if text.startswith("file://"):
            text = url2pathname(urlparse(text).path)
    if not text or "\0" in text:
        raise BrickpoolError(f"{text!r} is not a path. Give a file or a folder.")
    if is_address(text):
        check_served(address := Address.parse(text))
        return address
    if text.lower().startswith(SERVER_SCHEMES):
        raise BrickpoolError(
            "The address of a `brickpool serve` works in the Brick pool dock, and with the "
            "commands view, info, preview and compare. For anything else, work on its machine."
        )
    if "://" in text:
        raise BrickpoolError(
            f"{text.partition('://')[0]}:// addresses cannot be read. Give a path, or an http://, "
            "https:// or s3:// address."
        )
    check_served(path := Path(os.path.expanduser(text)).absolute())  # noqa: PTH111 (its own raises)
    return path


def unwrapped(text: str) -> str:
    """Remove the spaces, quotes or angle brackets that come with a pasted path or address."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] + text[-1] in ("''", '""', "<>") else text


def user_path(path: PathLike) -> Path:
    """Parse a path to write to, as `user_place` does. An address raises."""
    if isinstance(place := user_place(path), Address):
        raise BrickpoolError(f"{place} is remote, and cannot be written. Give a local path.")
    return place


def tidied(place: Place) -> Place:
    """Remove any `..` from a local path."""
    return place if isinstance(place, Address) else Path(os.path.normpath(place))


def afresh(place: Place) -> Place:
    """Return the same place, with the server's remembered answers dropped."""
    return place.afresh() if isinstance(place, Address) else place


def has_entry(place: Place) -> bool:
    """Whether anything is at `place`. A dead link counts, so that reading it reports the fault."""
    return place.exists() if isinstance(place, Address) else os.path.lexists(place)


def no_such_place(place: Place) -> BrickpoolError:
    if isinstance(place, Path):
        remedy = "Check the path."
        if _LIKE_AN_ADDRESS.search(place.as_posix()):
            remedy = "An address begins with http://, https:// or s3://."
        elif os.path.lexists(unfinished(place)):
            remedy = "A fetch or pack of it is unfinished. Run that command again."
        return BrickpoolError(f"{place} does not exist. {remedy}")
    locked = ", or the server does not let us see it (403)" if place.was_forbidden else ""
    return BrickpoolError(
        f"{place} does not exist{locked}. Check the address. If the server lists no folders, "
        "give the sidecar or the store itself."
    )


def changed(place: Place) -> BrickpoolError:
    return BrickpoolError(
        f"{place} changed while it was being read. Wait for whatever writes it, then open it again."
    )


@contextmanager
def reading(place: Place) -> Iterator[None]:
    """Turn an `OSError` from reading `place` into a `BrickpoolError`."""
    check_served(place)
    try:
        yield
    except FileNotFoundError:
        raise BrickpoolError(f"{place} is missing. {FETCH_AGAIN}") from None
    except OSError as error:
        raise BrickpoolError(
            f"Cannot read {place}: {error.strerror or error}. Check the drive and the permissions."
        ) from None


def folder_names(folder: Place) -> list[str]:
    """List a folder's entries, sorted. The list is empty if a server gives no listing."""
    if isinstance(folder, Address):
        return (
            sorted(islice(listing.is_folder, MAX_ENTRIES)) if (listing := folder.listing()) else []
        )
    if is_out_of_sight(folder):  # a search beside a served folder finds nothing
        return []
    with reading(folder), os.scandir(folder) as entries:
        return sorted(entry.name for entry in islice(entries, MAX_ENTRIES))


def file_stamp(file: Place) -> Stamp:
    """Give a file's present stamp. Anything but an ordinary file raises, since a pipe can hang."""
    with reading(file):
        if isinstance(file, Address):
            if (reply := file.get()) is None:
                raise FileNotFoundError
            return reply.stamp
        status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise BrickpoolError(f"{file} is not an ordinary file. {FETCH_AGAIN}")
    return stamp_of(status)


def stamp_of(status: os.stat_result) -> Stamp:
    """Make a local file's stamp. It includes the inode's time, which copying tools cannot keep."""
    changed_at = 0 if os.name == "nt" else status.st_ctime_ns  # on Windows it is creation time
    return Stamp(status.st_size, status.st_mtime_ns, f"{status.st_ino} {changed_at}")


def digest(*facts: object) -> str:
    """Hash some plain values into a short text."""
    return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()


def tiff_files(folder: Path) -> list[Path]:
    with reading(folder):
        files = [file for file in folder.iterdir() if file.suffix.lower() in TIFF_SUFFIXES]
    return [file for file in files if not file.name.startswith(".")]
