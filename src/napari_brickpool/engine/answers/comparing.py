"""Compare two runs, and find the places where a field is largest."""

from contextlib import ExitStack
from dataclasses import replace

from napari_brickpool.analysis.comparing import device_for, difference_contrasts, empty_difference
from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.hotspots import APART, search
from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.answers.loading import budget_beside, first_position, kept
from napari_brickpool.engine.answers.viewing import resolved
from napari_brickpool.engine.held_field import FieldInUnits, HeldField
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.model.queries import comparing as q
from napari_brickpool.model.queries.loading import Loaded
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Constants
from napari_brickpool.sources.run_names import numbered


@answer.register
def _compare(query: q.Compare, engine: LocalEngine, progress: Progress) -> Loaded:
    refs = query.a, query.b
    a, b = (engine.held(ref.id) for ref in refs)
    runs = [MaskedField(*resolved(ref, engine)) for ref in refs]
    masks = (ref.mask for ref in refs if ref.mask is not None)
    beside, device = {a, b, *engine.still_held((*query.beside, *masks))}, device_for(runs[0].field)
    budget = budget_beside(engine, beside, device, query.memory)
    with ExitStack() as undo:
        pool = undo.enter_context(empty_difference(runs, budget, (a.name, b.name))[0])
        found, region = pool.storage.found, a.region
        if pool.storage.region != a.pool.storage.region:
            if a.placement.frame != b.placement.frame:
                raise BrickpoolError(f"{a.name} and {b.name} lie in two frames. Load both at once.")
            region = region.clip(b.region)
        name = numbered(found.sidecar_name, [each.name for each in beside])
        held = HeldField(
            name, pool, replace(a.placement, source=found.source), region, engine.pools
        )
        field = FieldInUnits(pool, Constants())
        contrasts = tuple(difference_contrasts(field, runs[0].field))
        position = first_position(region, None, held.placement)
        check_stop()
        undo.pop_all()
    loaded = kept(engine, held, field, found.constants, contrasts, position)
    return replace(loaded, folder=str(a.pool.storage.source.path.parent))


@answer.register
def _hotspots(query: q.Hotspots, engine: LocalEngine, progress: Progress) -> q.Hotspotted:
    held, (field, where) = engine.held(query.field.id), resolved(query.field, engine)
    region = held.placement.own_region(held.region.select(query.region.slices, "the loaded region"))
    table, counts = search(MaskedField(field, where), region, query.count, APART, progress)
    computation = Computation(field, region, Options(("hotspots",), 0), where)
    return q.Hotspotted(table, computation.record(axis=None, unit=field.unit), field.unit, *counts)
