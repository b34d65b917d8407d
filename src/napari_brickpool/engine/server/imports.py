"""Import all that a server's answers need, before any client can ask."""

import pkgutil
from importlib import import_module

_PACKAGES = ("io", "sources", "convert", "analysis", "engine.answers")


def import_answers() -> None:
    """Two threads that begin to import zarr at the same time can each find it half made."""
    for package in (import_module(f"napari_brickpool.{name}") for name in _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
