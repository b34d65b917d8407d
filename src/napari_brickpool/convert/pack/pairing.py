"""A chunk that one store of the normals lacks would be packed as believable nonsense."""

from itertools import permutations

import numpy as np

from napari_brickpool.convert.pack.recipe import Recipe
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, triple
from napari_brickpool.sources.occupancy import overlapping

_NAMED = 10


def check_pairing(recipe: Recipe, progress: Progress) -> None:
    """No component of a valid normal is stored as 0, so no writer leaves out such a chunk."""
    missing: dict[str, str] = {}
    for lacking, other in permutations(recipe.channels, 2):
        stored, chunk = lacking.volume.stored(lacking.index), lacking.volume.chunk
        if stored is None or chunk is None:
            continue
        suspects, theirs = ~stored, other.volume.stored(other.index)
        if theirs is not None and other.volume.chunk is not None:
            suspects &= overlapping(theirs, other.volume.chunk, chunk, triple(stored.shape))
        for cell in np.argwhere(suspects):
            if len(missing) > _NAMED:
                break
            if (part := Region.cell(cell).in_voxels(chunk).meet(recipe.region)) is None:
                continue
            progress(0, 0, "comparing the normals' chunks")
            values = other.volume.read(part, slice(other.index, other.index + 1))
            keeps = recipe.mask.keeps(part) if recipe.mask else True
            if keeps is not None and np.any(values != 0, where=keeps):
                name = lacking.volume.chunk_name(lacking.index, triple(cell))
                missing[name] = f"\n  {name} is missing, where {other.name} has data ({part})"
    if missing:
        more = "\n  and more" if len(missing) > _NAMED else ""
        raise BrickpoolError(
            "The stores of the normals do not hold the same chunks. Download or copy the missing "
            f"ones, or pack a region without them:{''.join(list(missing.values())[:_NAMED])}{more}"
        )
