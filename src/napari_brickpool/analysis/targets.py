"""`Target`: where an export goes, and what it may replace there."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.export_records import read_record, record_file
from napari_brickpool.io.paths import Place, reading

NPY, PNG, CSR, CSV = ".npy", ".png", ".npz", ".csv"
GIF = ".gif"
IMAGE_SUFFIXES = (".tif", ".tiff", NPY, PNG, CSR)


@dataclass(frozen=True)
class Target:
    path: Path
    force: bool = False
    """Whether it may replace a file that is no earlier export."""
    inputs: tuple[Place, ...] = ()
    """The files and folders that the result comes from. They are never written, even by force."""

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def files(self) -> list[Path]:
        return [self.path, record_file(self.path)] if self.suffix == NPY else [self.path]

    def protecting(self, inputs: Iterable[Place]) -> Self:
        return replace(self, inputs=tuple(dict.fromkeys((*self.inputs, *inputs))))

    def split(self, statistics: Sequence[str]) -> list[Self]:
        """Give a target for each file: one PNG holds all statistics, other formats one each."""
        if len(statistics) == 1 or self.suffix == PNG:
            return [self]
        names = (f"{self.path.stem}_{name}{self.path.suffix}" for name in statistics)
        return [replace(self, path=self.path.parent / name) for name in names]

    def other_files(self) -> list[Path]:
        """List the files that it would replace and that are no earlier export."""
        return [file for file in self.files if os.path.lexists(file) and read_record(file) is None]

    def check(self, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> None:
        """Refuse, before any work is done, what could not or must not be written."""
        if self.suffix not in suffixes:
            endings = " or ".join(each for each in suffixes if each != ".tiff")
            raise BrickpoolError(
                f"Cannot write this result to {self.path}. End the name in {endings}."
            )
        for file in self.files:
            with reading(file):
                if file.is_dir():
                    raise BrickpoolError(f"{file} is a folder. Give a file name.")
            check_outside_data(file, self.inputs)
        if not self.force and (others := self.other_files()):
            raise BrickpoolError(
                f"{others[0]} already exists, and is not an earlier export or has changed since. "
                f"Choose another name, or replace it with {option('force', True)}."
            )
