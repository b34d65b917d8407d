"""Write a file or folder so that it appears whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_brickpool.errors import BrickpoolError


@contextmanager
def published(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside `target` to write to, and rename it to `target` on success."""
    draft = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rmdir()  # fails unless empty; Windows renames onto no folder at all
        draft.replace(target)
    except OSError as error:
        raise BrickpoolError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Check the path, the permissions and the free space."
        ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()
