"""Cast 3-D pictures, and find what they show."""

import math
from dataclasses import replace

import numpy as np

from napari_brickpool.analysis.hatching import hatch_over
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Shape
from napari_brickpool.engine.answers.files import target_of
from napari_brickpool.engine.answers.viewing import resolved
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.model.casting import as_triple
from napari_brickpool.model.queries import casting as q
from napari_brickpool.model.queries.viewing import Written
from napari_brickpool.pool.devices import to_host
from napari_brickpool.raycast.casting import Subject
from napari_brickpool.raycast.surfaces import casting_of, voxel_seen
from napari_brickpool.raycast.turntable import write_turntable
from napari_brickpool.sheets.sampler import Sampler


@answer.register
def _render(query: q.Render, engine: LocalEngine, progress: Progress) -> q.Rendered:
    sight, held, look = query.sight, engine.held(query.sight.field.id), query.look
    # A scan may show on its own and under its normals. Each is taken out while it runs, so that a
    # cancel leaves no half of a piece behind.
    last, casting, rough = held.castings.pop(key := (sight.channel, not sight.normals), (None,) * 3)
    if last != sight:
        casting, rough = casting_of(subject := _subject(sight, engine)), None
        if casting.needs_loading:
            (rough := casting_of(subject)).run_on_loaded()
    if rough is None or query.seconds:
        casting.run(progress, query.seconds or math.inf)
    if rough is not None:
        held.castings[key] = sight, casting, rough
    pixels, depths = casting.coloured(look), casting.depths
    if casting.is_done:
        return q.Rendered(to_host(pixels), None if depths is None else to_host(depths), 1)
    lacking = casting.lacking
    mixed = to_host(rough.coloured(look).where(lacking[..., None], pixels))
    hatch_over(mixed, to_host(lacking))
    depths = None if depths is None else rough.depths.where(lacking, depths)
    return q.Rendered(mixed, None if depths is None else to_host(depths), casting.share_done)


@answer.register
def _pick(query: q.Pick, engine: LocalEngine, progress: Progress) -> Shape | None:
    return voxel_seen(replace(_subject(query.sight, engine), normals=None))


@answer.register
def _save_turntable(
    query: q.SaveTurntable, engine: LocalEngine, progress: Progress
) -> list[Written]:
    subject, target = _subject(query.sight, engine), target_of(query.destination, engine)
    write_turntable(subject, query.look, target, None, progress)
    return [Written(str(target.path), subject.shot.mode, "")]


def _subject(sight: q.Sight, engine: LocalEngine) -> Subject:
    normals = None
    if sight.normals is not None:
        theirs, own = (engine.held(ref.id).placement.ratio for ref in (sight.normals, sight.field))
        normals = Sampler(*resolved(sight.normals, engine), as_triple(np.divide(theirs, own)))
    sampler, channels = (
        Sampler(*resolved(sight.field, engine)),
        range(sight.channel, sight.channel + 1),
    )
    # The kernels trust these, and a server's other clients would pay for a mistake.
    if sight.channel not in range((pool := sampler.field.pool).channels):
        raise BrickpoolError(f"There is no channel {sight.channel}. The field has {pool.channels}.")
    shot = replace(sight.shot, region=pool.storage.select(sight.shot.region.slices))
    return Subject(sampler, shot, channels, normals)
