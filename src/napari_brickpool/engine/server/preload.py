"""Load a server's first path before any client asks, as a viewer would."""

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.engine.pools import Pools
from napari_brickpool.model.queries.finding import Discover, Plan
from napari_brickpool.model.queries.loading import Fill, Load
from napari_brickpool.model.voxel_format import AS_IT_IS


def preload(path: str, pools: Pools) -> str:
    """Leave the usual fields of `path` in pools that nobody uses, and say what was loaded."""
    engine = LocalEngine()
    engine.pools = pools
    selection = engine.run(Discover((path,))).first_choice
    estimate = engine.run(Plan(selection))
    if estimate.problem or estimate.region is None:
        raise BrickpoolError(estimate.problem)
    loaded = engine.run(Load(selection, estimate.region, axis=0, options=AS_IT_IS))
    # The pools are given back first, so that a client who needs the room can end the fill.
    for each in loaded:
        pools.release(engine.held(each.id).pool)
    return engine.run(Fill(tuple(each.id for each in loaded), is_viewed=True))
