"""Write a file or folder so that it appears whole or not at all."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_brickpool.core.errors import BrickpoolError


def set_aside(target: Path) -> Path:
    """Give the path at which an old folder waits, on a system that cannot swap two folders."""
    return target.parent / f".{target.name}.previous"


def unfinished(target: Path) -> Path:
    """Give the hidden path at which a sidecar is written before it is moved into place."""
    return target.parent / f".{target.name}.partial"


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn an `OSError` from writing `target` into a `BrickpoolError`."""
    try:
        yield
    except OSError as error:
        raise BrickpoolError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Check the path, the permissions and the free space."
        ) from None


@contextmanager
def locked(path: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    """Hold a lock file, which the system frees when its holder dies."""
    from filelock import FileLock, Timeout  # slow to import, and most commands write nothing

    lock = FileLock(path)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            on_wait()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def published(target: Path, on_wait: Callable[[], object] = lambda: None) -> Iterator[Path]:
    """Yield a hidden path beside `target` to write to, and rename it to `target` on success.

    Writers of one target take turns, and each clears what a killed one left. `on_wait` is called
    while another is at work.
    """
    # Use a digest, because the target's name may already have the greatest length allowed.
    name = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:32]
    draft, lock = target.parent / f".{name}.partial", target.parent / f".{name}.lock"
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with locked(lock, on_wait):
            try:
                _remove(draft)
                yield draft
                if draft.is_dir() and target.is_dir():
                    target.rmdir()  # fails unless empty; Windows cannot rename onto a folder
                draft.replace(target)
            finally:
                _remove(draft)
                _remove(lock)  # while it is held, so that a waiting writer makes a new one


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
