"""Run the solvers."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.cancellation import POLL_SECONDS, check_stop, pause
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.sizes import Budget, format_size
from napari_brickpool.engine.answers.loading import (
    are_prefetching,
    budget_beside,
    first_position,
    kept,
)
from napari_brickpool.engine.answers.sheets import sampler_of
from napari_brickpool.engine.answers.viewing import resolved
from napari_brickpool.engine.held_field import FieldInUnits, HeldField
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.fields.normals import colour_bytes
from napari_brickpool.model.patch_report import Traced
from napari_brickpool.model.queries import FieldRef
from napari_brickpool.model.queries import solving as q
from napari_brickpool.model.queries.loading import Loaded
from napari_brickpool.model.results import RGBA_CONTRAST, Contrast
from napari_brickpool.model.sections import Points
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Constants
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.loading import empty_pool
from napari_brickpool.pool.pager import PoolClosed
from napari_brickpool.sheets.sampler import Sampler
from napari_brickpool.solvers.normals import Estimator
from napari_brickpool.solvers.random_walker import walk
from napari_brickpool.solvers.structure_tensor import StructureTensor
from napari_brickpool.solvers.tracing import trace
from napari_brickpool.solvers.umbilicus import umbilicus_in
from napari_brickpool.sources.budgets import Plan, plan_pools
from napari_brickpool.sources.run_names import numbered

_CONTRASTS = RGBA_CONTRAST, Contrast((0, 1), (0, 1))
_SHRINKING = threading.Lock()


@answer.register
def _estimate(
    query: q.EstimateNormals, engine: LocalEngine, progress: Progress
) -> tuple[Loaded, ...]:
    scan, budget = engine.held(query.scan.id), _budget(query.scan, query.room, engine)
    region = scan.region.select((query.region or scan.region).slices, "the loaded region")
    tensor = StructureTensor(MaskedField(*resolved(query.scan, engine)), query.scales)
    estimator = Estimator(tensor, scan.placement.own_region(region), budget)
    tensor.compile()
    taken, made = [each.name for each in engine.still_held(query.room.beside)], []
    pools = estimator.empty_pools(scan.name)
    check_stop()
    for pool, contrast in zip(pools, _CONTRASTS, strict=True):
        found = pool.storage.found
        placement = replace(scan.placement, source=found.source)
        held = HeldField(numbered(found.sidecar_name, taken), pool, placement, region, engine.pools)
        held.estimator, position = estimator, first_position(region, None, placement)
        field = FieldInUnits(pool, Constants())
        loaded = kept(engine, held, field, found.constants, (contrast,), position)
        made.append(replace(loaded, folder=str(scan.pool.storage.source.path.parent)))
    return tuple(made)


@answer.register
def _fill(query: q.FillEstimate, engine: LocalEngine, progress: Progress) -> str:
    fields, started = (engine.held(query.normals), engine.held(query.coherence)), time.monotonic()
    pools = [each.pool for each in fields]
    assert fields[0].estimator is not None

    def report(done: int, total: int, detail: str) -> None:
        progress(done, total, detail)
        while are_prefetching(fields):  # the plane on screen comes first
            pause(POLL_SECONDS / 10)

    with suppress(PoolClosed):  # its layer was removed meanwhile
        fields[0].estimator.fill(pools, report)
    if pools[0].storage.is_paged:
        room = format_size(pools[0].nbytes)
        return f"The normals do not fit in {room}, so they are estimated as they are needed."
    return f"Estimated in {time.monotonic() - started:.2f} s, with {fields[0].means}."


@answer.register
def _colour(query: q.ColourNormals, engine: LocalEngine, progress: Progress) -> NDArray[np.uint8]:
    budget = _budget(query.scan, query.room, engine)
    tensor = StructureTensor(MaskedField(*resolved(query.scan, engine)), query.scales)
    kernels, out = tensor.scan.field.pool.storage.kernels, np.empty((*query.region.shape, 4), "u1")
    for done, part in enumerate(parts := tensor.parts(query.region, budget)):
        progress(done, len(parts), "")
        rgba = colour_bytes(tensor.encoded(part)[:2], query.colouring, kernels)
        out[part.inside(query.region)] = to_host(rgba)
    return out


@answer.register
def _find_umbilicus(
    query: q.FindUmbilicus, engine: LocalEngine, progress: Progress
) -> tuple[Points, NDArray[np.float64]]:
    placement = engine.held(query.normals.id).placement
    normals, region = Sampler(*resolved(query.normals, engine)), placement.own_region(query.region)
    points, confidence = umbilicus_in(normals, region, progress)
    return points / placement.ratio, confidence


@answer.register
def _trace(query: q.TraceSheet, engine: LocalEngine, progress: Progress) -> Traced:
    normals = sampler_of(query.normals, engine)
    scan = sampler_of(query.scan, engine) if query.scan else None
    return trace(normals, scan, query.clicks, query.size, query.step, progress)


@answer.register
def _walk(query: q.Walk, engine: LocalEngine, progress: Progress) -> q.Walked:
    budget = _budget(query.field, query.room, engine)
    field, where = resolved(query.field, engine)
    normals = Sampler(*resolved(query.normals, engine)) if query.normals else None
    region = field.pool.storage.select(query.region.slices)
    image = MaskedField(field, where)
    labels, probabilities = walk(image, region, query.seeds, query.beta, normals, budget, progress)
    computation = Computation(field, region, Options(("labels",), 0), where)
    record = computation.record(
        axis=None, unit="labels", beta=query.beta, along_sheets=bool(normals)
    )
    return q.Walked(labels, probabilities, record)


def _budget(ref: FieldRef, room: q.Room, engine: LocalEngine) -> Budget:
    held = engine.held(ref.id)
    beside = {held, *engine.still_held(room.beside)}
    is_read_by_others = any(each.pool.storage.found.derivation for each in beside)
    is_read_by_others = is_read_by_others or engine.pools.has_other_users(held.pool)
    with _SHRINKING:
        budget, storage = (
            budget_beside(engine, beside, held.pool.device, room.memory),
            held.pool.storage,
        )
        # A paged pool takes all that it may, but is only a cache.
        if storage.is_paged and budget.nbytes < storage.nbytes // 2 and not is_read_by_others:
            half = replace(budget, nbytes=storage.nbytes // 2)
            (plan,) = plan_pools([storage.source], [storage.region], half)
            for step in (Plan(1, 0, True), plan):  # the old and the new one may not both fit
                held.swap(empty_pool(storage.found, storage.region, storage.device, step))
        return budget_beside(engine, beside, held.pool.device, room.memory)
