"""Where a sidecar's sources are now. It records their paths on the packer's machine."""

import os
import re
from pathlib import Path

from napari_brickpool.formats.manifest import dataset_folders
from napari_brickpool.formats.sidecar import Sidecar


def recorded_source(sidecar: Sidecar, channel: int) -> tuple[str, int] | None:
    """A path, and the channel's place in that source."""
    meta = sidecar.meta
    if len(meta.extras.sources) == sidecar.channels:
        source = meta.extras.sources[channel]
        return None if source is None else (source.path, source.channel)
    text = meta.channels[channel] if meta.channels else sidecar.channel_names[channel]
    return (text, 0) if re.search(r"[\\/]|\.zarr$", text) else None


def source_array(sidecar: Sidecar, channel: int) -> Path | None:
    source = recorded_source(sidecar, channel)
    return None if source is None else locate(source[0], sidecar)


def locate(recorded: str, sidecar: Sidecar) -> Path | None:
    """Where it was; else beside the sidecar or in the root, as when a dataset was moved."""
    parts = [part for part in re.split(r"[\\/]", recorded) if part not in ("", ".", "..")]
    stores = [index for index, part in enumerate(parts) if part.endswith(".zarr")]
    tail = parts[stores[-1] :] if stores else parts[-2 if recorded[-1:].isdigit() else -1 :]
    homes = dataset_folders(sidecar.path.parent) if tail and ":" not in "".join(tail) else []
    beside = [home.joinpath(*tail) for home in homes]
    # A network share that a file names is never contacted.
    is_local = Path(recorded).is_absolute() and not re.match(r"[\\/]{2}", recorded)
    for path in [Path(recorded), *beside] if is_local else beside:
        if os.path.exists(path) and path != sidecar.path:  # noqa: PTH110 (Path's own can raise)
            return path
    return None
