from types import SimpleNamespace

import pytest

from napari_brickpool.core.region import Region
from napari_brickpool.model.queries import FieldRef
from napari_brickpool.model.queries.finding import Discover
from napari_brickpool.model.queries.loading import Fill, Load


@pytest.fixture
def opened():
    """Loads the usual fields of a path into an engine, whole."""

    def opened(engine, path, *, fills=True, **options):
        listing = engine.run(Discover((str(path),)))
        region = options.pop("region", Region.whole(listing.fields[0].shape))
        loaded = engine.run(Load(listing.first_choice, region, "cpu", **options))
        ids = tuple(each.id for each in loaded)
        if fills:
            engine.run(Fill(ids))
        refs = [FieldRef(each.id, each.constants) for each in loaded]
        return SimpleNamespace(ids=ids, ref=refs[-1], refs=refs, region=region, listing=listing)

    return opened
