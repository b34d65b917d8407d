"""List the files that some sources come from, which nothing may be written over."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.paths import Place
from napari_brickpool.io.sidecar.reader import COORDS, Sidecar, open_sidecar
from napari_brickpool.io.zarr import ome
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.provenance import possible_places, recorded_paths


def inputs_of(sources: Iterable[BrickSource]) -> Iterator[Place]:
    """Yield the sources' files, and what each sidecar was packed from and masked with."""
    sources = list(sources)
    for volume in (member.volume for each in sources for member in each.members):
        yield from volume.inputs
        if isinstance(volume.path, Path):
            yield from (volume.path, *_links_in(volume.path))
    sidecars, seen = [each.sidecar for each in sources if each.sidecar], set[Path]()
    yield from (each.path for each in sidecars if isinstance(each.path, Path))
    while sidecars:
        for place in _packed_from(sidecars.pop()) - seen:
            seen.add(place)
            yield place
            yield from _links_in(place)
            with suppress(BrickpoolError):  # a sidecar that was packed again has sources too
                sidecars += [open_sidecar(place)] if os.path.lexists(place / COORDS) else []


def _packed_from(sidecar: Sidecar) -> set[Path]:
    """Give both where the sidecar's sources were and where they may be now."""
    recorded = recorded_paths(sidecar.meta)
    places = {place for text in recorded for place in possible_places(text, sidecar)}
    # A network share that a file names is never contacted.
    places |= {Path(text) for text in recorded if not re.match(r"[\\/]{2}", text)}
    return {place for place in places if isinstance(place, Path) and place.is_absolute()}


def _links_in(folder: Path) -> list[Path]:
    """The planes in a folder may be links to files that lie elsewhere."""
    with suppress(OSError):
        if folder.is_dir() and not ome.is_node(folder):
            with os.scandir(folder) as entries:
                return [Path(each.path) for each in entries if each.is_symlink() and each.is_file()]
    return []
