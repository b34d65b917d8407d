"""Turn a layer into the work of packing it as a sidecar."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.user_files.layers import pack_array
from napari_brickpool.model.arrays import placing
from napari_brickpool.model.queries.sidecars import Pack, Packed
from napari_brickpool.model.units import Constants
from napari_brickpool.ui.jobs import Work
from napari_brickpool.ui.scene.lazy_view import LazyView


def pixels_in(data: Any) -> Any:
    """Give the source of a lazy layer's data, or None for any other data."""
    finest = data[0] if isinstance(data, Sequence) and len(data) else data
    return finest.source if isinstance(finest, LazyView) else None


def packing_of(data: Any, attributes: dict[str, Any], options: dict[str, Any]) -> Work[Packed]:
    """A field's layer gives the stored voxels of its loaded region, not its colours or values."""
    if (pixels := pixels_in(data)) is not None:
        if (loaded := pixels.loaded).mask or not pixels.shows_values:
            raise BrickpoolError(
                f"This layer is made from {loaded.name}, and a sidecar would get that field's "
                "own values instead. Save the field's own layer, with no mask."
            )
        if loaded.facts.times > 1 and options.get("t") is None:
            raise BrickpoolError(
                f"{loaded.name} has {loaded.facts.times:,} time points, and a sidecar holds one. "
                "Choose it under Time in the Pack dock."
            )
        return partial(loaded.engine.run, Pack(loaded.id, options, Constants(loaded.typed)))
    levels, name = list(data) if isinstance(data, Sequence) else [data], attributes.get("name", "")
    if attributes.get("rgb"):
        raise BrickpoolError(f"The layer {name} is in colour. Split it, and pack one channel.")
    if (level := str(options.get("level") or 0)) not in map(str, range(len(levels))):
        raise BrickpoolError(f"The layer {name} has no level {level}. Give 0 to {len(levels) - 1}.")
    array = levels[int(level)]
    names = [name] if name and np.prod(array.shape[:-3]) == 1 else None
    constants = placing(
        attributes, (-3, -2, -1), np.divide(levels[0].shape, array.shape)[-3:].round()
    )
    own = options | {"level": None, "names": names, "constants": constants}
    return partial(pack_array, array, f"The layer {name}", own)
