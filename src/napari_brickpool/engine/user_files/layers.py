"""Write the data of napari's own layers, which is no field and so never reaches an engine."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.io.atomic_write import writing
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.export_records import read_record
from napari_brickpool.io.paths import user_path
from napari_brickpool.io.volume import ArrayVolume
from napari_brickpool.model.queries.sidecars import Packed
from napari_brickpool.model.results import Record

Write = Callable[[str, Progress], list[str]]
"""It writes one file at the given path, and returns any warnings."""


def pack_array(array: Any, label: str, options: dict[str, Any], progress: Progress) -> Packed:
    # Imported late, so that the dock need not wait for tensorstore.
    from napari_brickpool.convert.pack.planning import PackRequest
    from napari_brickpool.engine.answers.sidecars import pack

    # It is not packed by its store's path, whose scale would then overrule the layer's.
    return pack(PackRequest(sources=[ArrayVolume(label, None, lambda: array)], **options), progress)


def record_of(path: str) -> Record | None:
    """Give the record of an export, or None for any other file."""
    return read_record(Path(path))


def write_all(path: str, files: Mapping[str, Write], progress: Progress) -> Packed:
    """Write all of `files` into a folder, or none. No file is ever replaced."""
    folder, problems = user_path(path), []
    for target in (folder / name for name in files):
        check_outside_data(target)
        if os.path.lexists(target):
            raise BrickpoolError(f"{target} already exists. Choose another folder.")
    nearest = next(each for each in (folder, *folder.parents) if each.is_dir())
    with writing(folder), TemporaryDirectory(".partial", ".", nearest) as scratch:
        drafts = [Path(scratch, name) for name in files]
        for draft, write in zip(drafts, files.values(), strict=True):
            progress(0, 0, f"Writing {draft.name}")
            problems += write(str(draft), progress)
        progress(0, 0, "Finishing")  # the last moment to cancel
        folder.mkdir(parents=True, exist_ok=True)
        # napari writes no file for a Shapes layer that is empty.
        paths = [str(draft.rename(folder / draft.name)) for draft in drafts if draft.exists()]
    return Packed(paths, problems)
