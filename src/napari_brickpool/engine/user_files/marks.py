"""Keep each dataset's marks beside the settings, so that they outlast an unload or a crash."""

import hashlib
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from napari_brickpool.engine.user_files.settings import settings_file
from napari_brickpool.io.atomic_write import published
from napari_brickpool.io.files import read_json, validated
from napari_brickpool.model.marks import MarkSet, MarkSets, keeping

_MOST_BYTES = 2**28


class _Stored(BaseModel):
    version: Literal[1] = 1
    dataset: str
    sets: MarkSets


class MarkStore:
    def __init__(self, dataset: str) -> None:
        self._dataset = dataset
        name = hashlib.sha256(os.fsencode(dataset)).hexdigest()[:16]
        self.path: Path = settings_file().absolute().with_name("marks") / f"{name}.json"
        self._known: tuple[MarkSet, ...] = ()
        """What this viewer last read or wrote. Any other mark in the file is another viewer's."""

    def read(self) -> tuple[MarkSet, ...]:
        self._known = self._stored()
        return self._known

    def write(self, sets: tuple[MarkSet, ...]) -> tuple[MarkSet, ...]:
        """Store the sets, with what another viewer has marked meanwhile, and give them all."""
        if sets != self._known:
            with published(self.path) as draft:
                sets = keeping(sets, self._stored(), self._known)
                stored = _Stored(dataset=ascii(self._dataset), sets=sets)
                draft.write_text(stored.model_dump_json(), encoding="utf-8")
            self._known = sets
        return sets

    def _stored(self) -> tuple[MarkSet, ...]:
        if not os.path.lexists(self.path):
            return ()
        content = read_json(self.path, _MOST_BYTES)
        return validated(_Stored, content, self.path, "Correct it, or remove it.").sets
