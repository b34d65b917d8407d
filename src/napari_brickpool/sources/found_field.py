"""`FoundField`: a source with all that is known about it before it is loaded."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Roi, Shape, format_shape
from napari_brickpool.io.paths import (
    Place,
)
from napari_brickpool.io.sidecar.reader import (
    Sidecar,
)
from napari_brickpool.model.arrays import InMemory
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.names import Naming
from napari_brickpool.model.units import Constants
from napari_brickpool.model.voxel_format import AS_IT_IS, BYTES, LoadOptions, VoxelFormat
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.constant_search import find_constants
from napari_brickpool.sources.contents import Contents, roi_frame
from napari_brickpool.sources.derivation import Derivation
from napari_brickpool.sources.occupancy import why_empty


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
    levels_in: Place | None = None
    """The multiscale store of a CT, whose finer levels are shown as the user zooms in."""
    options: LoadOptions = AS_IT_IS
    in_memory: InMemory | None = None
    """What is known of an array or a layer, which has no path to open again."""
    derivation: Derivation | None = None
    """What is known of a field that is computed from others."""

    @cached_property
    def voxel_format(self) -> VoxelFormat:
        """The source's format, with the no-data number of the field's kind or of the options."""
        own = self.source.voxel_format
        if self.kind is not Kind.SCALAR and own.dtype == "uint8":
            own = replace(own, no_data=0)
        elif self.source.meta and self.source.meta.extras.zeros_are_values:
            own = replace(own, no_data=None)
        return own.with_no_data(self.options.no_data, self.source.path)

    @property
    def whole(self) -> Region:
        """All that can be loaded. What a pack left out may never read as values."""
        source = self.source
        return (
            source.packed_region if self.voxel_format.fill_is_data else Region.whole(source.shape)
        )

    def select(self, roi: Roi) -> Region:
        path, shape = self.source.path, self.source.shape
        is_part = self.whole.shape != shape
        return self.whole.select(
            roi,
            f"what was packed of {path}" if is_part else f"{path} ({format_shape(shape)} voxels)",
        )

    def why_empty(self, region: Region) -> str | None:
        """Explain where the data is if `region` holds none. Absent bricks may hold values."""
        if not self.voxel_format.fill_is_data:
            return why_empty(self.source, region)
        if not self.whole.covers(region):
            return f"{self.source.path} was packed over {self.whole} only. Stay within that."
        # A store's chunks that were never copied would otherwise pass for a blank image.
        return why_empty(self.source, region) if self.source.zarr_array else None

    def check_kind(self) -> None:
        """Raise if the voxels cannot be of the field's kind."""
        voxels = self.voxel_format
        is_sound = voxels == BYTES if self.kind.is_directional else voxels.dtype == "uint8"
        if self.kind is not Kind.SCALAR and not is_sound:
            raise BrickpoolError(
                f"{self.source.path} ({voxels}) cannot be {self.kind.label}, which is stored as "
                "uint8 with 0 for no data. Use the kind scalar."
            )

    def with_options(self, options: LoadOptions) -> "FoundField":
        found = self.reading(self.source.read_with(options), options=options)
        _ = found.voxel_format
        return found

    def reading(self, source: BrickSource, **changes: Any) -> "FoundField":
        """Return this field with another source of the same voxels, and so the same constants."""
        other = replace(self, source=source, **changes)
        if "constants" in vars(self):
            vars(other)["constants"] = self.constants
        return other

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
        if (known := self.derivation or self.in_memory) is not None:
            return known.constants
        names = self.source.channel_names[0], self.source.path.name
        return find_constants(self.source, self.kind, names)

    @property
    def sidecar(self) -> Sidecar:
        """The field's sidecar. It raises if the field is not packed."""
        if self.source.sidecar is None:
            raise BrickpoolError(
                f"{self.source.path} is not a sidecar, and this needs one. Pack it first "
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
