"""Where a sidecar's sources are now. It records their paths on the packer's machine."""

import os
import re
from pathlib import Path

from napari_brickpool.formats.manifest import dataset_folders
from napari_brickpool.formats.places import Place
from napari_brickpool.formats.sidecar import Sidecar


def recorded_source(sidecar: Sidecar, channel: int) -> tuple[str, int] | None:
    """A path, and the channel's place in that source."""
    meta = sidecar.meta
    if len(meta.extras.sources) == sidecar.channels:
        source = meta.extras.sources[channel]
        return None if source is None else (source.path, source.channel)
    text = meta.channels[channel] if meta.channels else sidecar.channel_names[channel]
    return (text, 0) if re.search(r"[\\/]|\.zarr$", text) else None


def source_array(sidecar: Sidecar, channel: int) -> Place | None:
    source = recorded_source(sidecar, channel)
    return None if source is None else locate(source[0], sidecar)


def locate(recorded: str, sidecar: Sidecar) -> Place | None:
    """Where it was; else beside the sidecar or in the root, as when a dataset was moved."""
    parts = [part for part in re.split(r"[\\/]", recorded) if part not in ("", ".", "..")]
    stores = [index for index, part in enumerate(parts) if part.endswith(".zarr")]
    tail = parts[stores[-1] :] if stores else parts[-2 if recorded[-1:].isdigit() else -1 :]
    homes = dataset_folders(sidecar.path.parent) if tail and ":" not in "".join(tail) else []
    beside = [home / "/".join(tail) for home in homes]
    # A share or server that a file names is never contacted, and a remote file names nothing here.
    is_local = Path(recorded).is_absolute() and not re.match(r"[\\/]{2}", recorded)
    places = [Path(recorded), *beside] if is_local and isinstance(sidecar.path, Path) else beside
    return next((place for place in places if place != sidecar.path and _exists(place)), None)


def _exists(place: Place) -> bool:
    if isinstance(place, Path):
        return os.path.exists(place)  # noqa: PTH110 (Path's own can raise)
    return place.is_dir() or place.exists()
