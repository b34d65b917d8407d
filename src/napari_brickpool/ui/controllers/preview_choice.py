"""What the docks ask of a preview, and the queries that this comes to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, Region
from napari_brickpool.model.index_lists import Indices, pick_slices, within
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.picture import Colouring
from napari_brickpool.model.records import NamedMap
from napari_brickpool.model.statistics import OF_SCALARS, Options
from napari_brickpool.sources.cells import cells_of, read_cells

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField


@dataclass(frozen=True)
class PreviewRequest:
    fields: tuple["LoadedField", ...]
    queries: tuple[Computation, ...]
    """One for each field, in its own voxels."""
    axis: int
    region: Region
    """In the fields' frame."""
    colouring: Colouring
    slice_count: int | None
    """None if all are used."""

    def still_holds(self, axis: int) -> bool:
        """Whether its pictures have the slices' axis, unit and mask."""
        pairs = zip(self.fields, self.queries, strict=True)
        return axis == self.axis and all(loaded.is_as_in(query) for loaded, query in pairs)


@dataclass(frozen=True)
class Correction:
    """An offset, and what it was chosen for. That field is then previewed alone."""

    offset: NamedMap
    loaded: "LoadedField"
    axis: int
    scale: float

    def check(self, axis: int) -> None:
        if axis != self.axis:
            raise BrickpoolError(
                f"The offset was chosen along {AXES[self.axis]}. Turn back, or choose another."
            )
        if self.scale != self.loaded.field.codec.decoding.scale:
            raise BrickpoolError(
                "The field's unit has changed since the offset was chosen. Choose none, or a map "
                "in the new unit."
            )


@dataclass(frozen=True)
class PreviewChoice:
    statistics: tuple[str, ...] = ()
    span: tuple[int, int] = (0, 1)
    is_live: bool = False
    """Whether the span follows the slider."""
    slices: str = ""
    mu: float | None = None
    correction: Correction | None = None
    cells: str = ""

    def request(self, fields: Sequence["LoadedField"], axis: int) -> PreviewRequest | None:
        """None if there is nothing to show."""
        if not fields or not self.statistics:
            return None
        loaded_region = fields[0].region
        roi = [slice(None)] * axis + [slice(*self.span)]
        region, named, picks = loaded_region.select(roi, "the loaded region"), None, None
        if self.slices.strip():
            picks = within(named := pick_slices(self.slices, loaded_region, axis), region, axis)
            if picks is not None and not len(picks):
                raise BrickpoolError(
                    f"None of the slices lies in {AXES[axis]} {self.span[0]}:{self.span[1]}. "
                    "Widen the range, or name others."
                )
        if self.correction is not None:
            self.correction.check(axis)
        shown = [self.correction.loaded] if self.correction else filter(self._statistics_of, fields)
        if not (previewed := tuple(shown)):
            raise BrickpoolError(
                f'"{self.statistics[0]}" is for scalar fields, and only normals are loaded.'
            )
        queries = tuple(self._query(loaded, axis, region, named) for loaded in previewed)
        count = None if picks is None else len(picks)
        return PreviewRequest(previewed, queries, axis, region, fields[0].colouring, count)

    def _statistics_of(self, loaded: "LoadedField") -> tuple[str, ...]:
        is_scalar = loaded.field.kind is not Kind.NORMALS
        return tuple(name for name in self.statistics if is_scalar or name not in OF_SCALARS)

    def _query(
        self, loaded: "LoadedField", axis: int, region: Region, named: Indices | None
    ) -> Computation:
        names, own = self._statistics_of(loaded), loaded.placement.own_region(region)
        if named is not None:  # a finer field has several planes to each of the frame's
            ratio = loaded.placement.ratio[axis]
            planes = (named[:, None] * ratio + np.arange(ratio)).ravel()
            named = within(planes, loaded.own_region, axis)
        picks, cells = within(named, own, axis), None
        offset = self.correction.offset if self.correction else None
        if offset is not None and offset.values.ndim > 2 and self.cells.strip():
            # Never counted by the range, with which they would slide along.
            used = np.arange(*own.ends[axis]) if picks is None else picks
            ends, whole = loaded.own_region.ends[axis], loaded.field.pool.shape[axis]
            cells = cells_of(used, read_cells(self.cells.strip()), named, ends, whole)
        mu = self.mu if "radiograph" in names else None
        return loaded.query(region, Options(names, axis, True, picks, offset, cells, mu))
