"""Find the fields in a sidecar, a store, a file, a dataset or a cache folder, local or remote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.io.manifest import MANIFEST_SUFFIX
from napari_brickpool.io.paths import (
    ARRAY_SUFFIXES,
    Place,
    PlaceLike,
    has_entry,
    no_such_place,
    tiff_files,
    user_place,
)
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.reader import (
    META,
    TABLE,
    channel_file,
    is_sidecar_file,
    open_sidecar,
    sidecar_folder,
)
from napari_brickpool.io.sidecar.volume import guess_kind
from napari_brickpool.io.volume import RGB, ArrayVolume, Volume, channels_of
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.arrays import InMemory, described
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.names import Naming, which_are_called
from napari_brickpool.model.voxel_format import AS_IT_IS, LoadOptions
from napari_brickpool.sources.contents import Contents, Unpacked
from napari_brickpool.sources.datasets import find_dataset
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.staleness import check_is_current
from napari_brickpool.sources.volume_source import VolumeSource


@dataclass(frozen=True)
class Findings:
    fields: tuple[FoundField, ...]
    problems: tuple[str, ...]
    """The errors of the fields that did not open."""


@dataclass(frozen=True)
class _Candidate:
    """A field that is not open yet."""

    place: Place
    naming: Naming
    open: Callable[[], FoundField]


def find_fields(*paths: PlaceLike) -> Findings:
    """Open every field at or under `paths`, normals first. Raises unless one opens."""
    return _at_least_one(search_fields(*paths))


def search_fields(*paths: PlaceLike, is_for_verify: bool = False) -> Findings:
    """Open the fields at or under `paths`, skipping packed stores and outdated sidecars.

    With `is_for_verify`, outdated sidecars open too, and stores beside sidecars are left out.
    """
    candidates, problems = _candidates(list(map(starting_place, paths)), is_for_verify)
    return _opened(candidates, problems)


def find_one_field(
    given: Any, name: str | None = None, options: LoadOptions = AS_IT_IS
) -> FoundField:
    """Open an array, or the one field at a path. Of several, `name` must select exactly one."""
    if not hasattr(given, "ndim") and not hasattr(given, "shape"):
        return _find_one(starting_place(given), name).with_options(options)
    if name is not None:
        raise BrickpoolError(f"An array is one field. Leave {option('field', name)} out.")
    return field_of_array(*described(given)).with_options(options)


def field_of_array(array: Any, about: InMemory) -> FoundField:
    from napari_brickpool.sources.open_volume import open_series  # zarr starts slowly

    if about.axes or about.is_rgb:
        names = [*(about.axes or [""] * (array.ndim - 1)), *"c" * about.is_rgb]
        volume: Volume = ArrayVolume(about.label, None, lambda: array, names)
    else:
        volume = open_series(array, about.label)
    if about.is_rgb:
        volume.names[:3], volume.colours[:3] = RGB.keys(), RGB.values()
    if volume.path is not None:  # a Zarr array, which was opened by its folder
        found = _find_one(volume.path, None)
        return replace(found, sidecar_name=about.name, in_memory=about) if about.is_layer else found
    source = VolumeSource(Path(about.name.replace("/", "_")), channels_of(volume))
    return FoundField(source, Kind.SCALAR, True, about.name, in_memory=about)


def _find_one(top: Place, name: str | None) -> FoundField:
    candidates, problems = _candidates([top], False)
    if name is not None:
        namings = [each.naming for each in candidates]
        if called := list(compress(candidates, which_are_called(name, namings))):
            candidates = called
        else:  # a pair without names shows its kind only once it is open
            findings = _at_least_one(_opened(candidates, problems))
            return _only_one(top, fields_called(findings, name))
    elif len(candidates) > 1 or problems:
        raise _several(top, [(each.naming.name, each.place) for each in candidates], problems)
    findings = _at_least_one(_opened(candidates, []))
    if findings.problems:  # the one that was meant may be the one that did not open
        raise _several(top, [(f.name, f.source.path) for f in findings.fields], findings.problems)
    return _only_one(top, findings.fields)


def fields_called(findings: Findings, name: str) -> list[FoundField]:
    """Select fields by their kind, such as "normals" or "grad_mag", or by their own name."""
    fields = findings.fields
    if named := list(compress(fields, which_are_called(name, [each.naming for each in fields]))):
        return named
    known = ", ".join(each.name for each in fields)
    raise BrickpoolError(
        "\n".join((f"There is no field {name!r}, only: {known}.", *findings.problems))
    )


def starting_place(path: PlaceLike) -> Place:
    """Give the folder or the file that `path` means. A metadata file stands for its folder."""
    place = user_place(path)
    if place.name in ome.METADATA_FILES:
        return sidecar_folder(place.parent)
    if place.name.lower().endswith(MANIFEST_SUFFIX) and has_entry(place):
        return place
    return place if _is_array_file(place) else sidecar_folder(place)


def _is_array_file(place: Place) -> bool:
    is_named_so = place.suffix.lower() in ARRAY_SUFFIXES and not is_sidecar_file(place.name)
    return is_named_so and has_entry(place) and not place.is_dir()


def holds_zarr(path: PlaceLike) -> bool:
    """Test cheaply whether `path` is a Zarr store or a dataset of stores."""
    try:
        place = starting_place(path)
        return ome.is_node(place) or find_dataset(place, None) is not None
    except BrickpoolError:
        return False


def _candidates(given: list[Place], is_for_verify: bool) -> tuple[list[_Candidate], list[str]]:
    sidecars: dict[Place, _Candidate] = {}
    stores: list[_Candidate] = []
    problems: list[str] = []
    for top in given:
        if _is_array_file(top):
            stores.append(_file_candidate(top))
            continue
        contents = Contents.of(top)
        for outline in contents.sidecars:
            folder, is_named = outline.folder, outline.folder in given
            naming = Naming(folder.name, outline.kind, outline.channel_names)
            open_it = partial(_open_sidecar, folder, is_named, not is_for_verify, contents)
            # A sidecar that two links lead to keeps its first name.
            sidecars.setdefault(folder.resolve(), _Candidate(folder, naming, open_it))
        if not (contents.sidecars and is_for_verify):
            stores += _store_candidates(top, contents)
            problems += contents.problems
    return [*sidecars.values(), *stores], problems


def _open_sidecar(folder: Place, is_named: bool, compares: bool, beside: Contents) -> FoundField:
    sidecar = open_sidecar(folder)
    note = check_is_current(sidecar, by_own_path=is_named) if compares else ""
    kind = guess_kind(sidecar)
    return FoundField(sidecar, kind, is_named, folder.name, beside=beside, snapshot_note=note)


def _store_candidates(top: Place, contents: Contents) -> list[_Candidate]:
    if contents.sidecars and not contents.unpacked:
        return []
    from napari_brickpool.sources import zarr_source  # zarr and tensorstore start slowly

    if not contents.unpacked:
        if isinstance(top, Path) and not ome.is_node(top) and top.is_dir() and tiff_files(top):
            return [_file_candidate(top)]
        _check_is_store(top)
        source = zarr_source.source_of_store(top)
        array = source.zarr_array or top
        level = array.name if array.name.isdecimal() else "0"
        name = f"{source.path.name}.respool_g{level}{'_pair' * (source.kind is Kind.NORMALS)}"
        found = FoundField(source, source.kind, True, name, found_in=top, guessed_kind=source.kind)
        return [_Candidate(top, found.naming, lambda: found)]
    opener = zarr_source.field_opener()
    is_alone = len(contents.unpacked) + len(contents.sidecars) == 1

    def open_field(unpacked: Unpacked) -> FoundField:
        source, name = opener(*unpacked), unpacked[0].sidecar_name(unpacked[1])
        found = FoundField(source, source.kind, is_alone, name, found_in=top, beside=contents)
        return replace(found, guessed_kind=source.kind)

    return [
        _Candidate(each[1].store, each[0].naming(each[1]), partial(open_field, each))
        for each in contents.unpacked
    ]


def _file_candidate(top: Place) -> _Candidate:
    """Open a TIFF, a folder of TIFF planes or a `.npy` file."""
    from napari_brickpool.sources.open_volume import open_series

    source = VolumeSource(top, channels_of(open_series(top, str(top))))
    name = top.name if top.is_dir() else top.name.removesuffix(top.suffix)
    found = FoundField(source, source.kind, True, name, found_in=top, guessed_kind=source.kind)
    return _Candidate(top, found.naming, lambda: found)


def _check_is_store(place: Place) -> None:
    if ome.is_node(place) or ome.is_node(place.parent):
        return
    if isinstance(place, Address) and place.listing() is None:
        raise no_such_place(place)
    if place.suffix == ".zarr" or place.parent.suffix == ".zarr":
        ome.check_has_header(place)
    raise BrickpoolError(
        f"{place} holds no sidecar (a folder with {META}, {TABLE} and {channel_file(0)}) and is "
        "no Zarr store. Give one of those, a TIFF or .npy file, a folder of TIFF planes, a "
        "lasagna_inputs folder, a dataset root or a cache folder."
    )


def _opened(candidates: Sequence[_Candidate], earlier: Sequence[str]) -> Findings:
    fields, problems = [], list(earlier)
    for candidate in candidates:
        try:
            fields.append(candidate.open())
        except BrickpoolError as error:
            problems.append(str(error))
    fields.sort(key=lambda each: (str(each.source.path.parent), list(Kind).index(each.kind)))
    return Findings(tuple(fields), tuple(problems))


def _at_least_one(findings: Findings) -> Findings:
    if not findings.fields:
        raise BrickpoolError("\n".join(findings.problems))
    return findings


def _only_one(top: Place, fields: Sequence[FoundField]) -> FoundField:
    if len(fields) > 1:
        raise _several(top, [(each.name, each.source.path) for each in fields], ())
    return fields[0]


def _several(
    top: Place, fields: list[tuple[str, Place]], problems: Sequence[str]
) -> BrickpoolError:
    listing = "".join(f"\n  {name}: {place}" for name, place in fields)
    text = f"{top} holds several fields. Name one ({option('field')}), or give its path:{listing}"
    return BrickpoolError("\n".join((text, *problems)))
