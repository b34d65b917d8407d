"""Layers as sources of a pack, and napari's "Save layer" as a sidecar."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from napari_brickpool.convert.pack.jobs import run_jobs
from napari_brickpool.convert.pack.planning import PackRequest, plan, problems_of
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.io.volume import ArrayVolume
from napari_brickpool.io.zarr.ome import MICROMETRES
from napari_brickpool.model.units import OF_VALUES, Constant, Constants, Name
from napari_brickpool.sources.open_volume import stored_channels
from napari_brickpool.ui.layers.lazy_view import LazyView
from napari_brickpool.ui.widgets.waiting import wait_for

_ORIGIN = "the layer"


class Saved(NamedTuple):
    paths: list[str]
    problems: list[str]


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    request = with_layer(PackRequest(sources=None, out=path), data, attributes)
    return save(partial(write_sidecar, request))


def save(job: Callable[[Progress], Saved]) -> list[str]:
    """Run `job` behind a dialog with its progress and Cancel, and return the paths it wrote."""
    paths, problems = wait_for("Saving", job, "bricks, ")
    for problem in problems:
        warnings.warn(problem, stacklevel=1)
    return paths


def write_sidecar(request: PackRequest, progress: Progress) -> Saved:
    place, jobs = plan(request, progress)
    run_jobs(jobs, False, progress)
    return Saved([str(place)], problems_of(jobs))


def with_layer(request: PackRequest, data: Any, attributes: dict[str, Any]) -> PackRequest:
    """A pool's layer gives the stored bytes of its loaded region, not its colours or values."""
    levels = list(data) if isinstance(data, Sequence) else [data]
    if isinstance(view := levels[0], LazyView) and (loaded := getattr(view.source, "loaded", None)):
        if loaded.mask or not getattr(view.source, "shows_values", False):
            raise BrickpoolError(
                f"This layer is made from {loaded.name}, and a sidecar would get that field's "
                "bytes instead. Save the field's own layer, with no mask."
            )
        roi = loaded.own_region.select(request.roi, "the loaded region").slices
        positions = Constants(loaded.typed).of_frame(1 / np.array(loaded.placement.ratio))
        own = {
            name: loaded.typed[name]
            for name in OF_VALUES.get(loaded.field.kind, ())
            if name in loaded.typed
        }
        sources = stored_channels(loaded.placement.source)
        return replace(request, sources=sources, roi=roi, constants=positions.edited(own))
    name = attributes.get("name", "")
    if attributes.get("rgb"):
        raise BrickpoolError(f"The layer {name} is in colour. Split it, and pack one channel.")
    if (level := str(request.level or 0)) not in map(str, range(len(levels))):
        raise BrickpoolError(f"The layer {name} has no level {level}. Give 0 to {len(levels) - 1}.")
    array = levels[int(level)]
    names = [name] if name and np.prod(array.shape[:-3]) == 1 else None
    constants = _placing(attributes, np.divide(levels[0].shape, array.shape)[-3:].round())
    # Not by its store's path, whose scale would then overrule the layer's.
    volume = ArrayVolume(f"The layer {name}", None, lambda: array)
    return replace(request, sources=[volume], level=None, names=names, constants=constants)


def _placing(attributes: dict[str, Any], coarser: Any) -> Constants:
    scale, shift = (np.array(attributes.get(key, ()), float)[-3:] for key in ("scale", "translate"))
    if len(scale) < 3 or len(shift) < 3:
        return Constants()
    turns = (np.asarray(attributes.get(key, [[1]])) for key in ("rotate", "affine"))
    is_turned = any(not np.allclose(turn, np.eye(len(turn))) for turn in turns)
    if is_turned or np.any(attributes.get("shear", 0)) or (scale <= 0).any():
        problem = "A sidecar cannot keep a flip, rotation or affine. The layer's place is left out."
        return Constants({}, (problem,))
    scale *= coarser
    found = {Name.OFFSET: Constant.of(shift / scale, _ORIGIN)} if shift.any() else {}
    units = [MICROMETRES.get(str(unit), 0) for unit in attributes.get("units") or ()][-3:]
    if units and all(units):
        found[Name.VOXEL] = Constant.of(scale * units, _ORIGIN)
    elif (scale != 1).any():
        found[Name.BASE_SCALE] = Constant.of(scale, _ORIGIN)
    return Constants(found)
