"""Find a sidecar's sources now, from the paths that it recorded on the packer's machine."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from napari_brickpool.io.manifest import dataset_folders
from napari_brickpool.io.paths import Place, tidied
from napari_brickpool.io.sidecar.meta import Route, SidecarMeta
from napari_brickpool.io.sidecar.reader import Sidecar

Source = tuple[str, int]
"""A source's path, and the index of one channel in it."""

_BESIDE_A_STORE = re.compile(r"(.+)\.respool_g(\d+)(_pair)?")
_IN_THE_CACHE = re.compile(r"(normals|grad_mag|surf_sdt)_g\d+")
_LEVEL = re.compile(r"(s|scale|level)?_?\d{1,2}")
_SOURCE_SUFFIX = re.compile(r"(\.ome)?\.(zarr|tiff?|npy)$", re.IGNORECASE)


def has_usual_name(folder: Place) -> bool:
    """Whether it is named as the fitter expects, beside a store or in its cache."""
    return any(name.fullmatch(folder.name) for name in (_BESIDE_A_STORE, _IN_THE_CACHE))


def is_named_after(folder: Place, recorded: str) -> bool:
    """Whether the folder is named as a copy of that source, as scan.respool is of scan.tif."""
    source, stem = path_from_store(recorded)[0], folder.name.removesuffix(".respool")
    return has_usual_name(folder) or stem in (source, _SOURCE_SUFFIX.sub("", source))


def recorded_source(sidecar: Sidecar, channel: int) -> Source | None:
    sources = _recorded(sidecar.meta)
    return sources[channel] if len(sources) == sidecar.channels else None


def recorded_paths(meta: SidecarMeta) -> list[str]:
    """List the paths that a sidecar records for its sources and its mask, each once."""
    paths = [path for path, _ in filter(None, _recorded(meta))]
    paths += [meta.ct_mask.place] if meta.ct_mask else []
    return list(filter(None, dict.fromkeys(paths)))


def packed_from(folder: Place, meta: SidecarMeta | None) -> list[Source]:
    """List each channel's source, or nothing. Without a record, a usual folder name implies it."""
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
    """Find a source or the mask, by the path that the sidecar has `recorded` for it."""
    return next(possible_places(recorded, sidecar), None)


def possible_places(recorded: str, sidecar: Sidecar) -> Iterator[Place]:
    """Yield the existing places that may be that source or mask, the likeliest first.

    The recorded path comes late, so that a copied folder is compared with its own files.
    """
    meta = sidecar.meta
    known, is_mask = set(recorded_paths(meta)), meta.ct_mask and meta.ct_mask.place == recorded
    others = known - {recorded} if recorded in known else set()
    # Of images/a.tif and masks/a.tif, the name does not say which one a file is.
    has_own_name = path_from_store(recorded) not in map(path_from_store, others)
    may_be_namesake = has_own_name and not is_mask
    if may_be_namesake and _BESIDE_A_STORE.fullmatch(sidecar.path.name):
        yield from places_beside(recorded, sidecar)
    if route := (meta.extras.routes or {}).get(recorded):
        yield from _follow(route, sidecar)
    if may_be_namesake and is_named_after(sidecar.path, recorded):
        yield from places_beside(recorded, sidecar)
    # Never contact a recorded share or server, and never follow a remote sidecar to local files.
    is_local = Path(recorded).is_absolute() and not re.match(r"[\\/]{2}", recorded)
    if is_local and isinstance(sidecar.path, Path) and _is_other(Path(recorded), sidecar):
        yield Path(recorded)
    if meta.extras.routes is None and has_own_name:
        yield from places_beside(recorded, sidecar)


def places_beside(recorded: str, sidecar: Sidecar) -> Iterator[Place]:
    """Yield what has the recorded name beside the sidecar, or in its dataset's root."""
    for home in dataset_folders(sidecar.path.parent):
        yield from _below(home, path_from_store(recorded), sidecar)


def route_to(source: Path, out: Path) -> Route | None:
    """Note the way from a sidecar at `out` to its source, by the nearest folder that has both."""
    above_source = {folder.resolve(): folder for folder in reversed(source.parents)}
    out = Path(os.path.normpath(out))
    for folder in out.parents:
        if shared := above_source.get(folder.resolve()):
            own, sources = out.parent.relative_to(folder), source.relative_to(shared)
            return Route(sidecar_in=list(own.parts), source=list(sources.parts))
    return None


def _follow(route: Route, sidecar: Sidecar) -> Iterator[Place]:
    """Yield the source if the sidecar still lies in folders of the same names."""
    folders, depth = tidied(sidecar.path).parents, len(route.sidecar_in)
    if len(folders) > depth and [each.name for each in folders[:depth]] == route.sidecar_in[::-1]:
        yield from _below(folders[depth], _parts("/".join(route.source)), sidecar)


def _below(folder: Place, parts: list[str], sidecar: Sidecar) -> Iterator[Place]:
    tail = "/".join(parts)
    if tail and not PureWindowsPath(tail).drive and _is_other(folder / tail, sidecar):
        yield folder / tail


def _parts(path: str) -> list[str]:
    """Split a path of any system, and drop the parts that could lead out of a folder."""
    return [part for part in re.split(r"[\\/]", path) if part not in ("", ".", "..")]


def path_from_store(recorded: str) -> list[str]:
    """Split a path, and keep the parts from its store or file on: ["scan.ome.zarr", "4"]."""
    parts = _parts(recorded)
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
