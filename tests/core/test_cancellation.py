"""A cancellation is never taken for an unreadable file."""

import threading
from contextlib import suppress

import pytest

import napari_brickpool as bp
from napari_brickpool.core.cancellation import (
    abandonable,
    check_stop,
    run_cancellable,
    side_by_side,
)
from napari_brickpool.core.progress import cancellable

WAITS = {
    "a check": lambda stop: check_stop(),
    "a report": lambda stop: cancellable(None, stop, "Packing")(0, 1, ""),
    "an inner piece of work": lambda stop: run_cancellable(threading.Event(), check_stop),
    "other threads": lambda stop: side_by_side(lambda _: check_stop(), [1, 2]),
    "a request": lambda stop: abandonable(check_stop),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("caught", [bp.BrickpoolError, Exception])
def test_no_handler_swallows_a_cancellation(wait, caught):
    def work():
        stop.set()
        with suppress(caught):
            WAITS[wait](stop)

    with pytest.raises(bp.Cancelled):
        run_cancellable(stop := threading.Event(), work)


def test_cancelling_an_inner_piece_of_work_leaves_the_outer_running():
    def work():
        with pytest.raises(bp.Cancelled):
            run_cancellable(inner, check_stop)
        return "finished"

    (inner := threading.Event()).set()
    assert run_cancellable(threading.Event(), work) == "finished"
