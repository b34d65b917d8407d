"""Make pictures coarse for a slow link, and bring them back to their size."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import other_axes
from napari_brickpool.model.queries.viewing import Previewed
from napari_brickpool.model.results import Picture

_DRAFT_PIXELS = 2**18
"""All pictures of a draft have about so many together. They take 0.15 s at 50 Mbit/s at most."""


def draft_of(result: Previewed) -> Previewed | None:
    """Keep every so many pixels of each picture. It gives None if they are small anyway."""
    pixels = sum(math.prod(p.pixels.shape[:2]) for own in result.previews for p in own.pictures)
    if pixels <= 2 * _DRAFT_PIXELS:
        return None
    step = math.ceil(math.sqrt(pixels / _DRAFT_PIXELS))

    def thinned(picture: Picture) -> Picture:
        record = picture.record | {"coarse": step}
        return replace(picture, pixels=picture.pixels[::step, ::step], record=record)

    previews = [replace(own, pictures=list(map(thinned, own.pictures))) for own in result.previews]
    return replace(result, previews=previews, step=step)


def at_full_size(draft: Previewed) -> Previewed:
    previews = []
    for own in draft.previews:
        sides = (own.request.region.shape[axis] for axis in other_axes(draft.axis))
        picks = [np.arange(side) // draft.step for side in sides]
        pictures = [replace(each, pixels=taken(each.pixels, picks)) for each in own.pictures]
        previews.append(replace(own, pictures=pictures))
    return replace(draft, previews=previews)


def taken(pixels: NDArray[Any], picks: list[NDArray[np.intp]]) -> NDArray[Any]:
    """Take the listed indices along each of the first axes. Any axis after those is RGBA."""
    is_rgba = pixels.ndim > len(picks)
    words = np.ascontiguousarray(pixels).view(np.uint32)[..., 0] if is_rgba else pixels
    for axis in reversed(range(len(picks))):  # single pixels first, while there are few
        if (len(picks[axis]), words.shape[axis]) != (1, 1):
            words = words.take(picks[axis], axis)
    return words[..., None].view(np.uint8) if is_rgba else words
