"""The slow work behind the tabs: plain functions, which run on workers."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.targets import Target
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Slices
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.picture import Colouring, Picture

if TYPE_CHECKING:
    from collections.abc import Callable

    from napari_brickpool.model.records import Summary, Table
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

_PLANES_AT_ONCE = 32


@dataclass(frozen=True)
class Measured:
    loaded: "LoadedField"
    query: Computation
    summary: "Summary"
    distribution: "Table"
    """The rose of normals, and the histogram of any other field."""
    profile: "Table"


@dataclass(frozen=True)
class Volume:
    loaded: "LoadedField"
    roi: Slices
    channels: list[NDArray[Any]]


def measure(loaded: "LoadedField", query: Computation, progress: Progress) -> Measured:
    from napari_brickpool.analysis.measuring import Measurement

    tables = Measurement.of(query, progress)
    distribution = tables.rose() if query.field.kind is Kind.NORMALS else tables.histogram()
    return Measured(loaded, query, tables.summary(), distribution, tables.profile())


def read_volume(loaded: "LoadedField", query: Computation, progress: Progress) -> Volume:
    from napari_brickpool.analysis.reading import VOLUME_BYTES, finest_fit, masked_bytes
    from napari_brickpool.analysis.rendering import slice_pixels

    layers = range(len(loaded.contrasts))
    roi = finest_fit(query.region, VOLUME_BYTES // len(layers))
    planes, bands = range(roi[0].start, roi[0].stop, roi[0].step), []
    for first in range(0, len(planes), _PLANES_AT_ONCE):
        progress(first, len(planes), "")
        band = planes[first : first + _PLANES_AT_ONCE]
        depth = slice(band[0], band[-1] + 1, band.step)
        stored = masked_bytes(query.field, (depth, *roi[1:]), query.where)
        # Copied, so that one pinned buffer serves all bands.
        bands.append(
            [slice_pixels(query.field, n, loaded.colouring, stored).copy() for n in layers]
        )
    return Volume(loaded, roi, [np.concatenate(parts) for parts in zip(*bands, strict=True)])


def export(
    query: Computation,
    target: Target,
    colouring: Colouring,
    restyle: "Callable[[Picture], Picture]",
    progress: Progress,
) -> list[Path]:
    from napari_brickpool.analysis.export import write

    return [each.path for each in write(query, target, progress, colouring, restyle)]
