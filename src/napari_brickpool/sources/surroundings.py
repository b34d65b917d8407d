"""List what opening a path reads beside that path, so that a server can be allowed the same."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from napari_brickpool.io.manifest import INPUTS, MANIFEST_SUFFIX, SCROLL_FILE
from napari_brickpool.io.zarr import ome
from napari_brickpool.sources.sidecar_search import is_sidecar


def dataset_around(place: Path) -> Iterator[Path]:
    """Yield `place`, the dataset that it is a part of, and the links at the top of that."""
    yield (root := place)
    while ome.is_node(root) and ome.is_node(root.parent):  # it is a level of a store
        root = root.parent
    if ome.is_node(root) or is_sidecar(root) or root.name.lower().endswith(MANIFEST_SUFFIX):
        root = root.parent
    yield (root := root.parent if root.name == INPUTS else root)
    yield from (folder / SCROLL_FILE for folder in root.parents)
    for folder in (root, root / INPUTS):
        with suppress(OSError):
            yield from [each for each in folder.iterdir() if each.is_symlink()]
