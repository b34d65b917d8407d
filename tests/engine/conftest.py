"""The engines that the contract tests run against: the local one, and a real server's."""

from dataclasses import replace

import pytest
from numpy.testing import assert_allclose

from napari_brickpool.engine.client.link import Link
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.engine.pools import Pools
from napari_brickpool.engine.server.client_engine import ClientEngine
from napari_brickpool.engine.wire.messages import FetchFile
from napari_brickpool.model.queries import casting, loading, sidecars, solving, viewing

from hosts import bits, without_shared_memory

_ABOUT_THE_MOMENT = loading.Survey | loading.Fill | solving.FillEstimate | sidecars.Verify
"""Their answers give free memory or times."""


def compare_with_a_local_engine(monkeypatch):
    """Answer all that the server answers in this process too, and demand the same bits."""
    ask, twin = Link.ask, ClientEngine(Pools())

    def ask_both(link, number, query, *arguments, **options):
        reply = ask(link, number, query, *arguments, **options)
        theirs = reply.answer
        is_unfinished = (
            not getattr(theirs, "is_whole", True) or getattr(theirs, "share_done", 1) < 1
        )
        if reply.files or isinstance(query, FetchFile) or is_unfinished:
            return reply
        ours = twin.answer(number, query, lambda *report: None)
        if isinstance(query, viewing.TileRequest) and not ours.is_whole:
            ours = twin.tile(replace(query, purpose=viewing.Purpose.COMPLETE))
        while isinstance(query, casting.Render) and ours.share_done < 1:
            ours = twin.run(casting.Render(query.sight, query.look, 1))
        if isinstance(query, solving.Walk) and twin.held(query.field.id).pool.device.type == "cuda":
            # A card adds in any order, so these vary from run to run on one engine too.
            assert_allclose(theirs.probabilities, ours.probabilities, atol=1e-4)
            ours = replace(ours, probabilities=theirs.probabilities)
        if not isinstance(query, _ABOUT_THE_MOMENT):
            assert bits(theirs, ["seconds"]) == bits(ours, ["seconds"])
        return reply

    monkeypatch.setattr(Link, "ask", ask_both)
    return twin


@pytest.fixture(params=["local", "socket", "shared memory"])
def engine(request, monkeypatch):
    if request.param == "local":
        yield LocalEngine()
        return
    if request.param == "socket":
        without_shared_memory(monkeypatch)
    twin = compare_with_a_local_engine(monkeypatch)
    yield (remote := request.getfixturevalue("host").engine())
    remote.connection.close()
    twin.close_all()
