"""What the docks ask of a preview, and the queries that this comes to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from napari_brickpool.analysis.query import NamedMap, Query
from napari_brickpool.errors import BrickpoolError
from napari_brickpool.fields.colouring import Colouring
from napari_brickpool.pool.statistics import OF_SCALARS, Options
from napari_brickpool.region import AXES, Region
from napari_brickpool.sources.kinds import Kind
from napari_brickpool.sources.picks import Indices, pick_slices, within

if TYPE_CHECKING:
    from napari_brickpool.ui.loaded_field import LoadedField


@dataclass(frozen=True)
class PreviewRequest:
    fields: tuple["LoadedField", ...]
    queries: tuple[Query, ...]
    """One for each field, in its own voxels."""
    axis: int
    region: Region
    """In the fields' frame."""
    colouring: Colouring
    slice_count: int | None
    """None if all are used."""


@dataclass(frozen=True)
class PreviewChoice:
    statistics: tuple[str, ...] = ()
    span: tuple[int, int] = (0, 1)
    is_live: bool = False
    """Whether the span follows the slider."""
    slices: str = ""
    mu: float | None = None
    offset: NamedMap | None = None
    corrected: "LoadedField | None" = None
    """The field that the offset belongs to. It is then previewed alone."""
    cells: str = ""

    def request(self, fields: Sequence["LoadedField"], axis: int) -> PreviewRequest | None:
        """None if there is nothing to show."""
        if not fields or not self.statistics:
            return None
        loaded_region = fields[0].region
        roi = [slice(None)] * axis + [slice(*self.span)]
        region, picks = loaded_region.select(roi, "the loaded region"), None
        if self.slices.strip():
            picks = within(pick_slices(self.slices, loaded_region, axis), region, axis)
            if picks is not None and not len(picks):
                raise BrickpoolError(
                    f"None of the slices lies in {AXES[axis]} {self.span[0]}:{self.span[1]}. "
                    "Widen the range, or name others."
                )
        shown = [self.corrected] if self.corrected else filter(self._statistics_of, fields)
        if not (previewed := tuple(shown)):
            raise BrickpoolError(
                f'"{self.statistics[0]}" is for scalar fields, and only normals are loaded.'
            )
        queries = tuple(self._query(loaded, axis, region, picks) for loaded in previewed)
        count = None if picks is None else len(picks)
        return PreviewRequest(previewed, queries, axis, region, fields[0].colouring, count)

    def _statistics_of(self, loaded: "LoadedField") -> tuple[str, ...]:
        is_scalar = loaded.field.kind is not Kind.NORMALS
        return tuple(name for name in self.statistics if is_scalar or name not in OF_SCALARS)

    def _query(
        self, loaded: "LoadedField", axis: int, region: Region, picks: Indices | None
    ) -> Query:
        names, own = self._statistics_of(loaded), loaded.placement.own_region(region)
        if picks is not None:  # a finer field has several planes to each of the frame's
            ratio = loaded.placement.ratio[axis]
            picks = within((picks[:, None] * ratio + np.arange(ratio)).ravel(), own, axis)
        cells = self.cells.strip() if self.offset and self.offset.values.ndim > 2 else ""
        mu = self.mu if "radiograph" in names else None
        return loaded.query(
            region, Options(names, axis, True, picks, self.offset, cells or None, mu)
        )
