"""Find the fields in a sidecar, a store, a dataset or a cache folder, local or remote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress

from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.core.region import Shape
from napari_brickpool.io.manifest import MANIFEST_SUFFIX
from napari_brickpool.io.paths import Place, PlaceLike, has_entry, no_such_place, user_place
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.reader import (
    META,
    TABLE,
    Sidecar,
    channel_file,
    open_sidecar,
    sidecar_folder,
)
from napari_brickpool.io.sidecar.volume import guess_kind
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.names import Naming, which_are_called
from napari_brickpool.model.units import Constants
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.constant_search import find_constants
from napari_brickpool.sources.contents import Contents, Unpacked, roi_frame
from napari_brickpool.sources.datasets import find_dataset
from napari_brickpool.sources.staleness import check_is_current


@dataclass(frozen=True)
class FoundField:
    source: BrickSource
    kind: Kind
    is_named: bool
    """Whether the user gave this field's own path, and not a folder of several fields."""
    sidecar_name: str
    """The name of its sidecar, or the name that packing would give it."""
    is_ct: bool = False
    """Whether it is a CT scan, which is shown under the other fields."""
    found_in: Place | None = None
    """The path that was opened to find a Zarr field. Its store alone may not identify it."""
    guessed_kind: Kind = Kind.SCALAR
    """With `found_in`: the kind that discovery gave it, by which it can be found again."""
    beside: Contents | None = field(default=None, compare=False, repr=False)
    """Everything that the opened folder holds."""
    snapshot_note: str = field(default="", compare=False)
    """A warning that its source has changed since it was packed, or else empty."""

    @property
    def opened_as(self) -> tuple[Place, str | None]:
        """The path and the field's name that open it again."""
        if self.found_in is None or self.is_named:
            return self.found_in or self.source.path, None
        guessed = self.of_kind(self.guessed_kind)
        return self.found_in, guessed.name if guessed.kind is Kind.SCALAR else str(guessed.kind)

    @cached_property
    def roi_frame(self) -> Shape:
        """The shape whose voxels a command's region counts, for the path that was opened."""
        own = self.source.shape
        if self.beside is None or self.kind is Kind.NORMALS:
            return own
        return roi_frame(own, [(self.kind, own), *self.beside.shapes()])

    def of_kind(self, kind: Kind) -> "FoundField":
        """Return this field as another kind. It is cached, since finding constants reads files."""
        if kind not in self._kinds:
            other = self._kinds[kind] = replace(self, kind=kind)
            vars(other)["_kinds"] = self._kinds
        return self._kinds[kind]

    @cached_property
    def _kinds(self) -> dict[Kind, "FoundField"]:
        return {self.kind: self}

    @cached_property
    def constants(self) -> Constants:
        names = self.source.channel_names[0], self.source.path.name
        return find_constants(self.source, self.kind, names)

    @property
    def sidecar(self) -> Sidecar:
        """The field's sidecar. It raises if the field is not packed."""
        if self.source.sidecar is None:
            raise BrickpoolError(
                f"{self.source.path} is a Zarr store, and this needs a sidecar. Pack it first "
                "(brickpool pack)."
            )
        return self.source.sidecar

    @property
    def naming(self) -> Naming:
        return Naming(self.sidecar_name, self.kind, self.source.channel_names)

    @property
    def name(self) -> str:
        """A short name for layers, such as "normals (las_008)"."""
        return f"CT ({self.naming.stem})" if self.is_ct else self.naming.name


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


def find_one_field(path: PlaceLike, name: str | None = None) -> FoundField:
    """Open the one field at `path`. If there are several, `name` must select exactly one."""
    top = starting_place(path)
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
    """Give the folder or manifest that `path` means. A metadata file stands for its folder."""
    place = user_place(path)
    if place.name in ome.METADATA_FILES:
        return sidecar_folder(place.parent)
    if place.name.lower().endswith(MANIFEST_SUFFIX) and has_entry(place):
        return place
    return sidecar_folder(place)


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


def _check_is_store(place: Place) -> None:
    if ome.is_node(place) or ome.is_node(place.parent):
        return
    if isinstance(place, Address) and place.listing() is None:
        raise no_such_place(place)
    if place.suffix == ".zarr" or place.parent.suffix == ".zarr":
        ome.check_has_header(place)
    raise BrickpoolError(
        f"{place} holds no sidecar (a folder with {META}, {TABLE} and {channel_file(0)}) and is "
        "no Zarr store. Give one of those, a lasagna_inputs folder, a dataset root or a cache "
        "folder."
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
