"""`Scratch`: where a server writes a client's exports, until the client has fetched them."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.wire.messages import FILE_PIECE_BYTES, MOST_REQUESTS, FetchFile
from napari_brickpool.io.atomic_write import writing
from napari_brickpool.model.queries import Destination
from napari_brickpool.model.queries.sidecars import Pack

_PACK_OPTIONS = {"out", "brick", "roi", "window", "no_data", "t", "dtype", "names", "force"}


class Scratch:
    """Each request gets a folder. Of the path that a client gives, only the last name is used."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[int, Path] = {}

    def redirected(self, number: int, query: Any) -> Any:
        """Give a query that writes nowhere but here."""
        if isinstance(query, Pack):
            options = {name: each for name, each in query.options.items() if each is not None}
            is_usual = options.pop("layout", "usual") == "usual"
            if isinstance(query.source, str) or options.keys() - _PACK_OPTIONS or not is_usual:
                raise BrickpoolError(
                    "A server packs only a loaded field, with no mask, level or layout. For more, "
                    "run `brickpool pack` on its machine."
                )
            return replace(query, options=options | {"out": self._path(number, options["out"])})
        if hasattr(query, "destination"):
            path = self._path(number, query.destination.path)
            return replace(query, destination=Destination(path))
        return query

    def files(self, number: int) -> dict[str, int]:
        """List the sizes of the files that a request has written, by their relative paths."""
        if (folder := self._folders.get(number)) is None:
            return {}
        files = (each for each in folder.rglob("*") if each.is_file() and each.suffix != ".lock")
        return {each.relative_to(folder).as_posix(): each.stat().st_size for each in files}

    def fetch(self, query: FetchFile) -> bytes:
        if query.offset not in range(self.files(query.request).get(query.name, 0)):
            raise BrickpoolError("That export is no longer on the server. Export it again.")
        with (self._folders[query.request] / query.name).open("rb") as file:
            file.seek(query.offset)
            return file.read(FILE_PIECE_BYTES)

    def without_folder(self, number: int, text: str) -> str:
        """Take a request's folder out of a message, since the user has never heard of it."""
        folder = self._folders.get(number)
        return text if folder is None else text.replace(f"{folder}{os.sep}", "")

    def clear(self, *numbers: int) -> None:
        """Remove the files of these requests, or else of all."""
        for number in numbers or list(self._folders):
            if (folder := self._folders.pop(number, None)) is not None:
                shutil.rmtree(folder, ignore_errors=True)

    def _path(self, number: int, given: str) -> str:
        self.clear(number)
        if len(self._folders) >= MOST_REQUESTS:
            raise BrickpoolError(f"A client may have {MOST_REQUESTS} exports waiting on a server.")
        if (name := Path(given).name) in ("", ".."):
            raise BrickpoolError(f"{given!r:.80} names no file. Give a file name.")
        with writing(self._root):
            self._folders[number] = folder = Path(mkdtemp(dir=self._root))
        return str(folder / name)
