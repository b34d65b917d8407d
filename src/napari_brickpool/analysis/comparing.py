"""`compare`: the difference of two runs, as a field."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from napari_brickpool.analysis.computation import run_record
from napari_brickpool.analysis.contrast import contrast_of_changes
from napari_brickpool.analysis.difference import Difference
from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.analysis.rendering import scattered_values, slice_contrasts
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Region, format_shape
from napari_brickpool.core.sizes import Budget
from napari_brickpool.fields.field import Field, Mask, check_field, pool_of
from napari_brickpool.io.volume import channels_of
from napari_brickpool.model.kinds import NORMAL_UNIT, Kind
from napari_brickpool.model.results import Contrast
from napari_brickpool.model.units import Constant, Constants, Name
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import float64_device, memory_budget
from napari_brickpool.pool.loading import empty_pool, fill
from napari_brickpool.pool.offsets import plain_unit
from napari_brickpool.sources.budgets import Plan, plan_pools
from napari_brickpool.sources.derivation import Derivation
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.run_names import run_labels
from napari_brickpool.sources.volume_source import VolumeSource

_NO_OFFSET = Constant((0,), "")
_STEPS_IN_FLOATS = 1024


def compare(
    a: Field,
    b: Field,
    *,
    memory: float | str | None = None,
    where_a: Mask | None = None,
    where_b: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Field:
    """Give the field b - a, or for normals the degrees between them, from 0 to 90.

    Args:
        a, b: Fields of one shape, kind and unit. They are compared where both are loaded.
        memory: A cap for the result, as for `load`. A result that fits is computed at once. A
            larger one is paged, and `a` and `b` must then stay open.
        where_a, where_b: A mask for each run. Where it has no data, that run has none.
        progress, cancel: As for `load`.

    Returns:
        A float32 scalar field on the device of `a`, which `result.pool.close()` frees. It is NaN
        unless both runs have data, and `probe` says "only in a" or "only in b" where one has.

    Example:
        >>> import napari_brickpool as bp
        >>> folders = bp.demo_folder(), bp.demo_folder(run=2)
        >>> a, b = (bp.Field(bp.load(each, field="normals", roi="z 32:64")) for each in folders)
        >>> angle = bp.compare(a, b)
        >>> angle.unit, bp.probe(angle, (48, 128, 368))["state"]
        ('degrees', 'only in b')
    """
    runs = [
        MaskedField(check_field(a), pool_of(where_a)),
        MaskedField(check_field(b), pool_of(where_b)),
    ]
    pool, plan = empty_difference(runs, memory_budget(device_for(a), memory))
    if not plan.is_paged:
        fill(pool, plan, cancellable(progress, cancel, "The comparison"))
        volume = pool.storage.source.members[0].volume
        assert isinstance(volume, Difference)
        volume.runs.clear()
    return Field(pool)


def device_for(a: Field) -> torch.device:
    """Choose the device of a difference. Sums of floats need float64, which MPS lacks."""
    return float64_device(a.pool.device)


def empty_difference(
    runs: Sequence[MaskedField], budget: Budget, names: Sequence[str] = ()
) -> tuple[BrickPool, Plan]:
    """Make a pool whose bricks are computed as they are needed. `names` replace the runs' own."""
    a, b = (run.field for run in runs)
    region, device, is_angle = _common_region(a, b), device_for(a), a.kind.is_directional
    for run in runs:
        run.check(region)
    founds = a.found, b.found
    first, second = run_labels(names or [f.name for f in founds], [f.source.path for f in founds])
    name = f"angle ({first}, {second})" if is_angle else f"difference ({second} - {first})"
    volume = Difference(name, runs[0], runs[1], region, device)
    source = VolumeSource(Path(name.replace("/", "_")), channels_of(volume))
    source.packed_region = region
    record = {
        "source": name,
        **({} if a.kind is Kind.SCALAR else {"field": a.kind.label}),
        "compared": {key: run_record(r.field, r.where) for key, r in zip("ab", runs, strict=True)},
    }
    unit = "degrees" if is_angle else a.codec.unit_of_changes
    constants = Constants(a.constants.of_frame((1, 1, 1)).found)
    about = Derivation(unit, constants, record, "angle" if is_angle else "difference")
    found = FoundField(source, Kind.SCALAR, True, name, derivation=about)
    (plan,) = plan_pools([source], [region], budget)
    backend = a.pool.backend if device == a.pool.device else "auto"
    return empty_pool(found, region, device, plan, backend), plan


def difference_contrasts(difference: Field, a: Field) -> list[Contrast]:
    """Fit a contrast for each layer, which shows a rare change that the sample of bricks misses."""
    is_exact, is_centred = not a.codec.format.is_float, difference.codec.is_centred
    if is_exact:
        step = a.codec.decoding.scale if is_centred else math.degrees(1 / NORMAL_UNIT)
        steps = [step] * difference.pool.channels
    else:
        steps = [float(np.ptp(each.limits)) / _STEPS_IN_FLOATS for each in slice_contrasts(a)]
    try:
        samples = scattered_values(difference)
    except BrickpoolError:  # work that needs the unreadable brick reports it, and the rest goes on
        samples = torch.empty(len(steps), 0)
    return [
        contrast_of_changes(values, step, is_exact=is_exact, centred=is_centred)
        for values, step in zip(samples, steps, strict=True)
    ]


def _common_region(a: Field, b: Field) -> Region:
    """Give the region that both have loaded, or raise if they cannot be compared."""

    def refusal(what: str, first: object, second: object, remedy: str) -> BrickpoolError:
        return BrickpoolError(
            f"Cannot compare {a.found.source.path} with {b.found.source.path}: their {what} are "
            f"{first} and {second}. {remedy}."
        )

    if a.pool.shape != b.pool.shape:
        shapes = format_shape(a.pool.shape), format_shape(b.pool.shape)
        raise refusal("shapes", *shapes, "Give two runs over one volume, at one level")
    if a.kind is not b.kind:
        raise refusal("kinds", a.kind.label, b.kind.label, "Give two fields of one kind")
    if a.pool.channels != b.pool.channels and not a.kind.is_directional:
        counts = a.pool.channels, b.pool.channels
        raise refusal("numbers of channels", *counts, "Give fields with the same channels")
    if plain_unit(a.unit, a.kind) != plain_unit(b.unit, b.kind):
        raise refusal("units", repr(a.unit), repr(b.unit), "Calibrate both in one unit")
    for name, what in (Name.VOXEL, "voxel sizes in µm"), (Name.BASE_SCALE, "base voxels per voxel"):
        ours, theirs = a.constants.known(name), b.constants.known(name)
        if ours and theirs and not ours.agrees_with(theirs):
            raise refusal(what, ours, theirs, "Give two runs on one grid, or correct the wrong one")
    ours, theirs = (each.constants.known(Name.OFFSET) or _NO_OFFSET for each in (a, b))
    if not np.allclose(ours.zyx, theirs.zyx, rtol=0, atol=0.01):
        raise refusal("offsets in voxels", ours, theirs, "Give two runs that start at one place")
    regions = a.pool.storage.region, b.pool.storage.region
    if (region := regions[0].meet(regions[1])) is None:
        raise refusal("loaded regions", *regions, "Load both over a common region")
    return region
