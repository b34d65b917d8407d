"""Replace a sidecar under a lock, so that readers always find a whole old or a whole new one."""

import ctypes
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.io.atomic_write import locked, set_aside, unfinished, writing
from napari_brickpool.io.files import read_json_object
from napari_brickpool.io.sidecar.meta import FORMAT, WIDE_FORMAT
from napari_brickpool.io.sidecar.reader import META, channel_file, is_sidecar_file

_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_replaceable(target: Path, force: bool) -> None:
    with writing(target):
        if not target.exists():
            return
        names = {child.name for child in target.iterdir()} - {*_LITTER} if target.is_dir() else None
    if names is not None and not names:
        return
    if names is None or not _is_packed(target, names):
        raise BrickpoolError(f"{target} already exists, and is no sidecar. Choose another name.")
    if not force:
        raise BrickpoolError(
            f"{target} already exists. Choose another name, or replace it with "
            f"{option('force', True)} (in the window, a tick box)."
        )
    if others := sorted(
        name for name in names if not is_sidecar_file(name) or (target / name).is_dir()
    ):
        raise BrickpoolError(
            f"{target} also holds {others[0]}, which replacing it would delete. Move that away."
        )


@contextmanager
def replacing(
    target: Path, force: bool, on_wait: Callable[[], object], *, resumes: bool = False
) -> Iterator[Path]:
    """Yield a draft folder, and move it to `target` on success.

    `on_wait` is called while another packer holds the lock. The draft starts empty, unless
    `resumes` is set: then it survives a failure, and the next call yields it again.
    """
    target = target.resolve()
    draft, previous = unfinished(target), set_aside(target)
    with writing(target), locked(_lock_file(target), on_wait):
        # Recover from a packer that was killed: restore the old sidecar, and remove leftovers.
        if previous.exists():
            with suppress(OSError):
                target.rmdir()  # only if it is empty
            if not target.exists():
                previous.rename(target)
        for leftover in (previous,) if resumes else (draft, previous):
            shutil.rmtree(leftover, ignore_errors=True)
        check_replaceable(target, force)
        try:
            draft.mkdir(exist_ok=resumes)
            yield draft
            for path in draft.iterdir():
                _sync_file(path)
            _sync_folder(draft)
            check_replaceable(target, force)
            _move_in(draft, target, previous)
            _sync_folder(target.parent)
            resumes = False
        finally:
            if not resumes:
                shutil.rmtree(draft, ignore_errors=True)


def _lock_file(target: Path) -> Path:
    """Give the lock file that the fitter uses too."""
    path = target.parent / f"{target.name}.lock"
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        if path.stat().st_size > 1:  # locking would truncate a user's file
            raise BrickpoolError(f"{path} is no lock file. Move it, or choose another name.")
    return path


def _is_packed(folder: Path, names: set[str]) -> bool:
    """Whether `folder` is a sidecar, finished or not."""
    with suppress(BrickpoolError):
        meta = read_json_object(folder / META)
        return "brick_shape" in meta and meta.get("format") in (None, FORMAT, WIDE_FORMAT)
    return channel_file(0) in names


def _move_in(draft: Path, target: Path, previous: Path) -> None:
    if not target.exists():
        draft.rename(target)
    elif not _swap(draft, target):
        target.rename(previous)
        try:
            draft.rename(target)
        except BaseException:
            previous.rename(target)
            raise
        shutil.rmtree(previous, ignore_errors=True)


def _swap(first: Path, second: Path) -> bool:
    """Exchange two folders atomically. Return False if the system or the file system cannot."""
    if sys.platform == "win32":
        return False
    system, a, b = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(system, "renameat2"):
        return not system.renameat2(_AT_FDCWD, a, _AT_FDCWD, b, _RENAME_EXCHANGE)
    return hasattr(system, "renamex_np") and not system.renamex_np(a, b, _RENAME_EXCHANGE)


def _sync_file(path: Path) -> None:
    """Flush a file to disk, because after a power cut unwritten blocks could read as zeros."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some drives cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
