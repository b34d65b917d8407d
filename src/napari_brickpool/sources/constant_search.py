"""Gather a field's constants from the files around it, its store and its own `meta.json`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Shape
from napari_brickpool.io import manifest as manifests
from napari_brickpool.io.files import read_json_object
from napari_brickpool.io.manifest import SCROLL_FILE, Entry, Manifest
from napari_brickpool.io.paths import Place, folder_names
from napari_brickpool.io.sidecar.meta import parse_meta
from napari_brickpool.io.sidecar.reader import META, Sidecar
from napari_brickpool.io.volume import Volume
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.kinds import CHANNEL_NAMES, Kind, named_kind
from napari_brickpool.model.units import OF_POSITIONS, OF_VALUES, Constant, Constants, Name
from napari_brickpool.sources.alignment import whole_ratio
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.provenance import source_array

_USUAL = {Name.FACTOR: 1.0, Name.ENCODE_SCALE: 1000.0, Name.DISTANCE_UNIT: 1.0}
_USUAL_FIT_SCALE = {Kind.NORMALS: 4.0, Kind.GRADIENT_MAGNITUDE: 4.0, Kind.SIGNED_DISTANCE: 2.0}
_USUAL_GROUP = "4"
_DEFAULT_OF = "the default of "
_GROUP = re.compile(r".*_g([0-9]+)(?:_pair)?|.*[\\/]([0-9]+)")

Found = dict[Name, Constant]

_OF_SCROLL_FILE = {Name.FIT_VOXEL, Name.FIT_SCALE, Name.VOXEL}
_OF_MANIFEST = {Name.BASE_SCALE, Name.FACTOR, Name.ENCODE_SCALE}
_OF_STORE = set(Name) - {Name.OFFSET}  # never withheld: a band would be misplaced

_PACKED = ", when packed"


@dataclass(frozen=True)
class Subject:
    """The field whose constants are searched for. It need not be packed yet."""

    shape: Shape
    kind: Kind
    names: Sequence[str]
    """The names of its first channel and of its sidecar."""
    array: Place | None
    """The Zarr array that holds it, where that can be reached."""
    home: Place | None
    """The folder that holds its sidecar."""

    @cached_property
    def group(self) -> str | None:
        names = [*([self.array.as_posix()] if self.array else ()), *self.names]
        matches = filter(None, map(_GROUP.fullmatch, names))
        return next((match[1] or match[2] for match in matches), None)

    @cached_property
    def homes(self) -> list[Place]:
        stores = [
            path for path in (self.array.parents[:2] if self.array else ()) if ome.is_node(path)
        ]
        beside_store = (stores[-1] if stores else self.array).parent if self.array else None
        return list(dict.fromkeys(filter(None, (self.home, beside_store))))


def find_constants(source: BrickSource | Volume, kind: Kind, names: Sequence[str]) -> Constants:
    """Gather a source's constants. A file that cannot be used gives a problem instead.

    `names` are those of its first channel and its folder. A sidecar goes by its own.
    """
    if source.sidecar:
        return _of_sidecar(source.sidecar, kind)
    volume = source if isinstance(source, Volume) else source.members[0].volume
    if volume.constants is not None:
        return volume.constants
    found = _search(Subject(source.shape, kind, names, source.zarr_array, None))[0]
    if volume.voxel_um and Name.VOXEL.admits(volume.voxel_um):
        return found.edited({Name.VOXEL: Constant.of(volume.voxel_um, volume.short_name or "")})
    return found


def _of_sidecar(sidecar: Sidecar, kind: Kind) -> Constants:
    """Gather a sidecar's constants. Files around it override what was noted while packing."""
    array = source_array(sidecar, 0)
    names = sidecar.channel_names[0], sidecar.path.name
    array = array if array and ome.is_node(array) else None
    subject = Subject(sidecar.shape, kind, names, array, sidecar.path.parent)
    noted = {
        name: Constant(each.values, f"{each.origin.removesuffix(_PACKED)}{_PACKED}")
        for name in Name
        if (each := sidecar.meta.extras.constants.get(name)) and name.admits(each.values)
    }
    constants, withheld = _search(subject)
    for name, now in constants.found.items():
        if name in noted and now.origin.removeprefix(_DEFAULT_OF) in noted[name].origin:
            del noted[name]  # the same file still states it, and may have been corrected
    constants = constants.backed_by(Constants(_without(noted, withheld)))
    # Bytes that went through a window no longer mean what the source's did.
    return constants.of_frame((1, 1, 1)) if sidecar.meta.extras.is_rescaled else constants


def _search(subject: Subject) -> tuple[Constants, set[Name]]:
    """Gather constants, and also return the names that a broken file may have been meant to give.

    No later origin supplies those names: the file may have been edited to correct that very origin.
    """
    constants, withheld = Constants(), set[Name]()
    for look, names in (
        (_from_scroll_file, _OF_SCROLL_FILE),
        (_from_manifest, _OF_MANIFEST),
        (_from_store, _OF_STORE),
    ):
        try:
            found = _without(look(subject), withheld)
            if odd := [name for name in found if not name.admits(found[name].values)]:
                raise BrickpoolError(
                    f"{found[odd[0]].origin} gives an impossible {odd[0]}. Correct it."
                )
            if constants.found.keys() & {Name.FIT_SCALE, Name.BASE_SCALE}:
                found.pop(Name.OFFSET, None)  # a scroll's frames have no shift between them
            constants = constants.backed_by(Constants(found))
        except BrickpoolError as error:
            constants = constants.backed_by(Constants({}, (str(error),)))
            withheld |= names
    if subject.kind is Kind.SIGNED_DISTANCE:
        frames, theirs = _frames_of_neighbours(subject)
        problems = tuple(dict.fromkeys((*constants.problems, *frames.problems)))
        constants = Constants({**frames.found, **constants.found}, problems)
        withheld |= theirs.intersection(OF_POSITIONS)
    usual = {name: _USUAL[name] for name in OF_VALUES.get(subject.kind, ())}
    if subject.kind in _USUAL_FIT_SCALE:
        usual[Name.FIT_SCALE] = _USUAL_FIT_SCALE[subject.kind]
    guesses = {
        name: Constant((value,), "the usual value, not used", True) for name, value in usual.items()
    }
    return constants.backed_by(Constants(guesses)), withheld


def _without(found: Found, names: set[Name]) -> Found:
    return {name: each for name, each in found.items() if name not in names}


def _from_scroll_file(subject: Subject) -> Found:
    scroll = next(filter(None, map(manifests.read_scroll_file, subject.homes)), None)
    if scroll is None:
        return {}
    group = scroll.normal_zarr_group
    if group is None:
        # No manifest lists a signed distance or a scan, so their neighbours are asked.
        asked = chain([subject], () if subject.kind.defines_frame else _neighbours(subject))
        listed = next(filter(None, map(_manifest_entry, asked)), None)
        fitted = listed and (listed[0].entries.get("nx") or listed[0].entries.get("grad_mag"))
        group = fitted.array.name if fitted else _USUAL_GROUP
    shapes = [each.shape for each in _neighbours(subject) if each.group == str(group)]
    ratio = next(filter(None, (_coarser(subject.shape, shape) for shape in shapes)), None)
    if subject.kind.defines_frame and (
        subject.group == str(group) or not (subject.group or shapes)
    ):
        ratio = 1
    elif subject.kind.defines_frame and not shapes:
        raise BrickpoolError(
            f"{SCROLL_FILE} is about group {group}, but {subject.names[-1]} is group "
            f"{subject.group}, and nothing here is of the first. Check normal_zarr_group there."
        )
    found = {}
    if ratio is not None:
        origin = SCROLL_FILE if scroll.lasagna_scale else _DEFAULT_OF + SCROLL_FILE
        found[Name.FIT_SCALE] = Constant(((scroll.lasagna_scale or 4) * ratio,), origin)
    if scroll.voxel_size_um and (found or subject.kind is Kind.SIGNED_DISTANCE):
        found[Name.FIT_VOXEL] = Constant((scroll.voxel_size_um,), SCROLL_FILE)
    return found


def _frames_of_neighbours(subject: Subject) -> tuple[Constants, set[Name]]:
    """Take a signed distance's frame from the normals beside it, since no manifest lists it."""
    for other in _neighbours(subject):
        if ratio := _coarser(subject.shape, other.shape):
            constants, withheld = _search(other)
            theirs = constants.of_frame((ratio,) * 3).found
            known = {name: each for name, each in theirs.items() if not each.is_guess}
            return Constants(known, constants.problems if withheld else ()), withheld
    return Constants(), set()


def _coarser(shape: Shape, other: Shape) -> float | None:
    """Say how many times as large the voxels of `shape` are, if both span the same volume."""
    for fine, coarse, power in ((shape, other, -1), (other, shape, 1)):
        if (ratio := whole_ratio(fine, coarse)) and len(set(ratio)) == 1:
            return float(ratio[0] ** power)
    return None


def _neighbours(subject: Subject) -> Iterator[Subject]:
    """Yield the normals and gradients beside the field: sidecars, and each level of a store."""
    for home in subject.homes:
        for name in folder_names(home):
            kind, path = named_kind([name], [name]) or named_kind(["", ""], [name]), home / name
            if kind is None or not kind.defines_frame:
                continue
            with suppress(BrickpoolError):
                if _GROUP.fullmatch(name):
                    meta = parse_meta(read_json_object(path / META), path / META)
                    yield Subject(meta.array_shape, kind, ("", name), None, home)
                elif ome.is_node(path):
                    for array in (path / level for level in folder_names(path)):
                        if array.name.isdecimal() and ome.is_array(array):
                            yield Subject(ome.array_shape(array), kind, ("", name), array, home)


def _from_manifest(subject: Subject) -> Found:
    if (listed := _manifest_entry(subject)) is None:
        return {}
    manifest, entry = listed
    origin = manifest.path.name
    found = {
        Name.BASE_SCALE: Constant((manifest.spacing(entry, subject.group, subject.shape),), origin)
    }
    if subject.kind is Kind.GRADIENT_MAGNITUDE:
        for name in OF_VALUES[subject.kind]:
            stated = getattr(manifest.content, name)
            found[name] = Constant(
                (stated or _USUAL[name],), origin if stated else _DEFAULT_OF + origin
            )
    return found


def _manifest_entry(subject: Subject) -> tuple[Manifest, Entry] | None:
    """Find the field's manifest entry. If the field names a store, the entry must name it too."""
    folders = [folder for home in subject.homes for folder in manifests.dataset_folders(home)]
    paths = dict.fromkeys(path for folder in folders for path in manifests.manifests_in(folder))
    with suppress(BrickpoolError):  # `_from_scroll_file` reports a broken file
        for file in filter(None, map(manifests.find_scroll_file, subject.homes)):
            if named := manifests.named_manifest(file.parent):
                paths[named] = None
    texts = [*subject.names, *([str(subject.array)] if subject.array else ())]
    stores = {store for text in texts for store in _store_names(text)}
    channel = CHANNEL_NAMES.get(subject.kind, subject.names)[0]
    matches = []
    for manifest in map(manifests.read_manifest, paths):
        for entry in manifest.entries.values():
            store = (_store_names(str(entry.array)) or [entry.array.parent.name])[-1]
            is_its_array = entry.siblings == 1 and channel.startswith(f"{store}/")
            if is_its_array or (entry.name == channel and (store in stores or not stores)):
                matches.append((manifest, entry))
    claims = [
        (m.content.model_dump(exclude={"groups", "provenance"}), e.scaledown) for m, e in matches
    ]
    if any(claim != claims[0] for claim in claims):
        raise BrickpoolError(
            f"{matches[0][0].path} and {matches[-1][0].path} may both describe "
            f"{subject.names[-1]}, and they differ. Move one away."
        )
    return matches[0] if matches else None


def _store_names(text: str) -> list[str]:
    return re.findall(r"[^\\/]*?\.zarr", text)


def _from_store(subject: Subject) -> Found:
    if subject.array is None or (level := ome.level_of(subject.array)) is None:
        return {}
    if ome.array_shape(subject.array) != subject.shape:
        return {}  # the store was replaced by another array
    origin, attributes, found = level.store.name, ome.attributes(level.store), {}
    if level.scale is not None:
        ome.check_scale(level)
        if level.micrometres:
            found[Name.VOXEL] = Constant.of(level.micrometres, origin)
        elif "scale_vs_working" in attributes:  # a distance's scales count fit voxels
            found[Name.FIT_SCALE] = Constant(level.scale[:1], origin)
        elif subject.kind is not Kind.SIGNED_DISTANCE and level.scale != (1, 1, 1):
            found[Name.BASE_SCALE] = Constant.of(level.scale, origin)
        if any(level.translation):
            shifts = zip(level.translation, level.scale, strict=True)
            found[Name.OFFSET] = Constant.of((shift / size for shift, size in shifts), origin)
    keys = {name.value: name for name in OF_VALUES.get(subject.kind, ())}
    if subject.kind is Kind.SIGNED_DISTANCE:
        keys["working_voxel_um"] = Name.FIT_VOXEL
        if attributes.get("offset", 128) != 128:
            raise BrickpoolError(
                f"{level.store} has a zero other than 128, so its distances are not calibrated."
            )
    for key, name in keys.items():
        if isinstance(value := attributes.get(key), int | float):
            found[name] = Constant((float(value),), origin)
    return found
