"""Where a sidecar's sources are now. It records their paths on the packer's machine."""

import os
import re
from functools import partial
from pathlib import Path

from napari_brickpool.io.manifest import dataset_folders
from napari_brickpool.io.paths import Place
from napari_brickpool.io.sidecar.meta import SidecarMeta
from napari_brickpool.io.sidecar.reader import Sidecar

Source = tuple[str, int]
"""A path, and the channel's place in what lies there."""

_BESIDE_A_STORE = re.compile(r"(.+)\.respool_g(\d+)(_pair)?")
_IN_THE_CACHE = re.compile(r"(normals|grad_mag|surf_sdt)_g\d+")
_LEVEL = re.compile(r"(s|scale|level)?_?\d{1,2}")
_SOURCE_SUFFIX = re.compile(r"(\.ome)?\.(zarr|tiff?|npy)$", re.IGNORECASE)


def has_usual_name(folder: Place) -> bool:
    """Whether it is named as the fitter expects, beside a store or in its cache."""
    return any(name.fullmatch(folder.name) for name in (_BESIDE_A_STORE, _IN_THE_CACHE))


def is_named_after(folder: Place, recorded: str) -> bool:
    """Whether its name says that it is the copy of that source, as scan.respool of scan.tif."""
    source, stem = path_from_store(recorded)[0], folder.name.removesuffix(".respool")
    return has_usual_name(folder) or stem in (source, _SOURCE_SUFFIX.sub("", source))


def recorded_source(sidecar: Sidecar, channel: int) -> Source | None:
    sources = _recorded(sidecar.meta)
    return sources[channel] if len(sources) == sidecar.channels else None


def packed_from(folder: Place, meta: SidecarMeta | None) -> list[Source]:
    """One for each channel, or none. Where nothing is recorded, a usual name says as much."""
    if meta and (meta.extras.sources or any(_recorded(meta))):
        sources = _recorded(meta)
        return list(filter(None, sources)) if all(sources) else []
    if not (match := _BESIDE_A_STORE.fullmatch(folder.name)) or not match[1].endswith(".zarr"):
        return []
    partner = [re.sub(r"nx(?=(\.ome)?\.zarr$)", "ny", match[1])] if match[3] else []
    stores = [match[1], *partner]
    return [(f"{store}/{match[2]}", 0) for store in stores] if match[1] not in partner else []


def source_array(sidecar: Sidecar, channel: int) -> Place | None:
    source = recorded_source(sidecar, channel)
    return None if source is None else locate(source[0], sidecar)


def locate(recorded: str, sidecar: Sidecar) -> Place | None:
    """Find a source or the mask: where it was, or beside the sidecar, as when both were moved.

    What lay beside the sidecar is looked for there first, so that a copy of a dataset is about its
    own files. So is the store that a usual name stands for.
    """
    meta, beside = sidecar.meta, partial(locate_beside, recorded, sidecar)
    mask = {meta.ct_mask.place} if meta.ct_mask else set()
    known = {path for path, _ in filter(None, _recorded(meta))} | mask
    others = known - {recorded} if recorded in known else set()
    # Of images/a.tif and masks/a.tif, the name does not say which one a file is.
    has_own_name = path_from_store(recorded) not in map(path_from_store, others)
    is_its_store = _BESIDE_A_STORE.fullmatch(sidecar.path.name) and recorded not in mask
    lay_beside = recorded in (meta.extras.beside or ())
    if (lay_beside or (is_its_store and has_own_name)) and (place := beside()):
        return place
    # A share or server that a file names is never contacted, and a remote file names nothing here.
    is_local = Path(recorded).is_absolute() and not re.match(r"[\\/]{2}", recorded)
    if is_local and isinstance(sidecar.path, Path) and _is_other(Path(recorded), sidecar):
        return Path(recorded)
    return beside() if meta.extras.beside is None and has_own_name else None


def lies_beside(path: str, folder: Path) -> bool:
    """Whether `locate_beside` would find this very source for a sidecar at `folder`."""
    places = (home / "/".join(path_from_store(path)) for home in dataset_folders(folder.parent))
    return any(place.resolve() == Path(path).resolve() for place in places)


def locate_beside(recorded: str, sidecar: Sidecar) -> Place | None:
    """What has the recorded name beside the sidecar, or in its dataset's root."""
    tail = "/".join(path_from_store(recorded))
    homes = dataset_folders(sidecar.path.parent) if tail and ":" not in tail else []
    return next((home / tail for home in homes if _is_other(home / tail, sidecar)), None)


def path_from_store(recorded: str) -> list[str]:
    """The parts of a path from its store or file on, such as ["scan.ome.zarr", "4"]."""
    parts = [part for part in re.split(r"[\\/]", recorded) if part not in ("", ".", "..")]
    stores = [index for index, part in enumerate(parts) if part.endswith(".zarr")]
    if stores:
        return parts[stores[-1] :]
    is_level = bool(parts) and _LEVEL.fullmatch(parts[-1])
    return parts[-2 if is_level else -1 :] or [""]


def _recorded(meta: SidecarMeta) -> list[Source | None]:
    texts = meta.channels or meta.stated_names
    if len(meta.extras.sources) == len(texts):
        return [None if each is None else (each.path, each.channel) for each in meta.extras.sources]
    return [(text, 0) if re.search(r"[\\/]|\.zarr$", text) else None for text in texts]


def _is_other(place: Place, sidecar: Sidecar) -> bool:
    """Whether something other than the sidecar is there."""
    if place == sidecar.path:
        return False
    if isinstance(place, Path):
        return os.path.exists(place)  # noqa: PTH110 (Path's own can raise)
    return place.is_dir() or place.exists()
