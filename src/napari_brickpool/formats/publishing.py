"""Write a file or folder so that it appears whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_brickpool.errors import BrickpoolError


def set_aside(target: Path) -> Path:
    """Where an old folder waits for a moment, on a system that cannot swap two folders."""
    return target.parent / f".{target.name}.previous"


def unfinished(target: Path) -> Path:
    """Where a sidecar is written."""
    return target.parent / f".{target.name}.partial"


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn the system's errors about `target` into ours."""
    try:
        yield
    except OSError as error:
        raise BrickpoolError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Check the path, the permissions and the free space."
        ) from None


@contextmanager
def published(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside `target` to write to, and rename it to `target` on success."""
    draft = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            if draft.is_dir() and target.is_dir():
                target.rmdir()  # fails unless empty; Windows renames onto no folder at all
            draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()
