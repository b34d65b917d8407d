"""What the dock and the command say about a traced patch."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_brickpool.model.sections import Grid, Points
from napari_brickpool.model.solving import FARTHEST_SNAP


@dataclass(frozen=True)
class Traced:
    grid: Grid
    sheets_touch: bool
    """The last click lay where two sheets touch, so its part ends where they separate."""


def describe_patch(traced: Traced, clicks: Points, step: float) -> str:
    """Say how large and how whole a patch is, and whether its corrections have joined it."""
    grid = traced.grid
    is_kept = np.isfinite(grid[..., 0])
    spanned = is_kept[ndimage.find_objects(is_kept.view(np.uint8))[0]]
    down, across = (np.subtract(spanned.shape, 1) * step).tolist()
    text = f"The patch spans {across:g} x {down:g} voxels, and covers {spanned.mean():.0%} of that"
    if count := len(clicks) - 1:
        text += f", with {count} correction{'s' * (count > 1)}"
    distances = [np.linalg.norm(grid[is_kept] - each, axis=1) for each in clicks]
    pieces = ndimage.label(is_kept)[0][is_kept][[each.argmin() for each in distances]]
    is_joined = len(set(pieces)) == 1 and max(map(np.min, distances)) <= step + FARTHEST_SNAP
    doubt = " No one piece of it passes all the clicks. Check that they lie on the same sheet."
    touch = (
        " Two sheets touch at the last click, so the patch stops where they part. Add a click on "
        "the sheet that you mean, where that lies free."
    )
    return f"{text}.{doubt * (count > 0 and not is_joined)}{touch * traced.sheets_touch}"
