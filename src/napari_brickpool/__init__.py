"""Browse and preview huge sparse volumes from a device-resident brick pool.

The names here are the whole public surface. They load on first use, so that importing the
package costs no torch, numba, Qt or napari.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from napari_brickpool.core.errors import BrickpoolError, Cancelled, DoesNotFit

if TYPE_CHECKING:
    from napari_brickpool.analysis.export import export
    from napari_brickpool.analysis.glyphs import glyphs
    from napari_brickpool.analysis.measuring import histogram, profile, rose, summary
    from napari_brickpool.analysis.probing import probe
    from napari_brickpool.analysis.sparse import from_csr, to_csr
    from napari_brickpool.convert.pack.packing import pack
    from napari_brickpool.convert.sample.dataset import demo_folder
    from napari_brickpool.fields.field import Field
    from napari_brickpool.model.units import Calibration
    from napari_brickpool.pool.brick_pool import BrickPool
    from napari_brickpool.pool.loading import load
    from napari_brickpool.sheets.density import point_density
    from napari_brickpool.sheets.flattening import sample_surface
    from napari_brickpool.sheets.importing import read_points, read_surfaces, read_umbilicus
    from napari_brickpool.sheets.lines import count_windings, sample_line
    from napari_brickpool.sheets.plane import sample_plane
    from napari_brickpool.sheets.ranking import check_surfaces
    from napari_brickpool.sheets.unrolling import unroll

__all__ = [
    "BrickPool",
    "BrickpoolError",
    "Calibration",
    "Cancelled",
    "DoesNotFit",
    "Field",
    "check_surfaces",
    "count_windings",
    "demo_folder",
    "export",
    "from_csr",
    "glyphs",
    "histogram",
    "load",
    "pack",
    "point_density",
    "probe",
    "profile",
    "read_points",
    "read_surfaces",
    "read_umbilicus",
    "rose",
    "sample_line",
    "sample_plane",
    "sample_surface",
    "summary",
    "to_csr",
    "unroll",
]

_HOMES = {
    "BrickPool": "pool.brick_pool",
    "Calibration": "model.units",
    "Field": "fields.field",
    "check_surfaces": "sheets.ranking",
    "count_windings": "sheets.lines",
    "demo_folder": "convert.sample.dataset",
    "export": "analysis.export",
    "from_csr": "analysis.sparse",
    "glyphs": "analysis.glyphs",
    "histogram": "analysis.measuring",
    "load": "pool.loading",
    "pack": "convert.pack.packing",
    "point_density": "sheets.density",
    "probe": "analysis.probing",
    "profile": "analysis.measuring",
    "read_points": "sheets.importing",
    "read_surfaces": "sheets.importing",
    "read_umbilicus": "sheets.importing",
    "rose": "analysis.measuring",
    "sample_line": "sheets.lines",
    "sample_plane": "sheets.plane",
    "sample_surface": "sheets.flattening",
    "summary": "analysis.measuring",
    "to_csr": "analysis.sparse",
    "unroll": "sheets.unrolling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
