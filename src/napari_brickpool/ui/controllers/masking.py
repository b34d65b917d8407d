"""Which gradient magnitude masks which normals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField


def normals_and_masks(
    fields: Sequence["LoadedField"], is_on: bool
) -> dict["LoadedField", "LoadedField | None"]:
    normals = [loaded for loaded in fields if loaded.field.kind is Kind.NORMALS]
    if is_on and not normals:
        raise BrickpoolError("There are no normals to mask. Load them too.")
    return {loaded: _mask_of(loaded, fields) if is_on else None for loaded in normals}


def _mask_of(normals: "LoadedField", fields: Sequence["LoadedField"]) -> "LoadedField":
    source = normals.placement.source
    suited = [
        loaded
        for loaded in fields
        if loaded.field.kind is Kind.GRADIENT_MAGNITUDE and loaded.field.pool.shape == source.shape
    ]
    beside = [each for each in suited if each.placement.source.path.parent == source.path.parent]
    if len(masks := beside or suited) != 1:
        raise BrickpoolError(
            f"Masking {normals.name} takes one gradient magnitude of the same shape, and "
            f"{len(masks)} are loaded. Tick one, and load again."
        )
    return masks[0]
