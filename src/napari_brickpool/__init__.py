"""Browse and preview huge sparse volumes from a device-resident brick pool.

The names here are the whole public surface. They load on first use, so that importing the
package costs no torch, numba, Qt or napari.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from napari_brickpool.errors import BrickpoolError, Cancelled, DoesNotFit

if TYPE_CHECKING:
    from napari_brickpool.analysis.export import export
    from napari_brickpool.analysis.glyphs import glyphs
    from napari_brickpool.analysis.measuring import histogram, profile, rose, summary
    from napari_brickpool.analysis.probing import probe
    from napari_brickpool.analysis.sparse import from_csr, to_csr
    from napari_brickpool.convert.pack import pack
    from napari_brickpool.convert.synthetic_scroll import demo_folder
    from napari_brickpool.fields.field import Field
    from napari_brickpool.pool.brick_pool import BrickPool
    from napari_brickpool.pool.loading import load
    from napari_brickpool.sources.calibration import Calibration

__all__ = [
    "BrickPool",
    "BrickpoolError",
    "Calibration",
    "Cancelled",
    "DoesNotFit",
    "Field",
    "demo_folder",
    "export",
    "from_csr",
    "glyphs",
    "histogram",
    "load",
    "pack",
    "probe",
    "profile",
    "rose",
    "summary",
    "to_csr",
]

_HOMES = {
    "BrickPool": "pool.brick_pool",
    "Calibration": "sources.calibration",
    "Field": "fields.field",
    "export": "analysis.export",
    "from_csr": "analysis.sparse",
    "glyphs": "analysis.glyphs",
    "histogram": "analysis.measuring",
    "load": "pool.loading",
    "pack": "convert.pack",
    "probe": "analysis.probing",
    "profile": "analysis.measuring",
    "rose": "analysis.measuring",
    "demo_folder": "convert.synthetic_scroll",
    "summary": "analysis.measuring",
    "to_csr": "analysis.sparse",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
