"""The choice of CUDA launch settings. All but the timing itself runs anywhere."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.kernels.triton import tuning as tuning

import reference

BRICK = (32, 32, 32)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.fixture(autouse=True)
def _untuned(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(tuning, "_chosen", {})
    monkeypatch.setattr(tuning, "_marks", {})


@pytest.fixture
def card(monkeypatch):
    """A pretended card, whose clock moves by the cost of each trial."""
    card = SimpleNamespace(clock=0, is_idle=False, trials=[])

    class Event:
        def __init__(self, *arguments, **options): ...

        def record(self):
            self.time, card.is_idle = card.clock, False

        def synchronize(self):
            card.is_idle = True

        def query(self):
            return card.is_idle

        def elapsed_time(self, later):
            return later.time - self.time

    def choose(name, costs, *, wait=True, is_new_process=True):
        def trial(option):
            if costs is None:
                raise torch.OutOfMemoryError
            card.trials.append(option)
            card.clock += costs[option]

        if is_new_process:
            tuning._chosen.clear()
        card.trials.clear()
        return tuning.choose(name, "work", (0, 1, 2), trial, wait=wait), set(card.trials)

    monkeypatch.setattr(tuning, "_card", str)
    monkeypatch.setattr(tuning.torch, "Event", Event)
    monkeypatch.setattr(tuning.torch.cuda, "is_current_stream_capturing", lambda: False)
    card.choose = choose
    return card


def test_each_card_is_timed_once(card):
    assert card.choose("one", (2, 1, 2)) == (1, {0, 1, 2})
    assert card.choose("another", (2, 2, 1)) == (2, {0, 1, 2})
    assert card.choose("a close race", (100, 99, 99)) == (0, {0, 1, 2})
    assert card.choose("one", (1, 2, 2)) == (1, set())


def test_without_waiting_a_later_call_collects_the_times(card):
    options = {"wait": False, "is_new_process": False}
    assert card.choose("one", (2, 2, 1), **options) == (0, {0, 1, 2})
    assert card.choose("one", (2, 1, 2), **options) == (0, set())
    card.is_idle = True
    assert card.choose("one", (2, 1, 2), **options) == (2, set())


def test_small_work_decides_nothing_and_a_full_card_only_for_this_process(card):
    assert tuning.choose("one", "work", (0, 1, 2), None, wait=True) == 0
    assert card.choose("one", None) == (0, set())
    assert card.choose("one", (2, 1, 2), is_new_process=False) == (0, set())
    assert card.choose("one", (2, 1, 2)) == (1, {0, 1, 2})


def test_a_damaged_or_unwritable_cache_only_costs_time(card, tmp_path):
    card.choose("one", (2, 1, 2))
    (note,) = (tmp_path / "cache" / "tuning").iterdir()
    note.write_bytes(b"\xff\0")
    assert card.choose("one", (2, 2, 1)) == (2, {0, 1, 2})
    note.unlink()
    note.parent.rmdir()
    note.parent.touch()
    assert card.choose("one", (2, 1, 2)) == (1, {0, 1, 2})


@pytest.fixture
def backend(monkeypatch):
    """The Triton back end, which finds any work worth tuning."""
    backend = import_module("napari_brickpool.kernels.triton.backend")
    monkeypatch.setattr(backend, "POOL_WORTH_TUNING", 0)
    monkeypatch.setattr(backend, "LAUNCH_WORTH_TUNING", 0)
    return backend


@needs_cuda
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("option", range(3))
def test_every_setting_is_exact(tmp_path, monkeypatch, backend, axis, option):
    dense = reference.sparse_bytes(np.random.default_rng(axis), 2, (70, 45, 99), BRICK)
    roi, points = np.s_[3:69, 5:44, 2:97], np.random.default_rng(0).integers(0, 45, (3001, 3))
    monkeypatch.setattr(backend, "choose", lambda *a, **_: (a[2] * 3)[option])
    with bp.load(reference.write_sidecar(tmp_path / "pair", dense, BRICK)) as pool:
        for name in ("max", "stdev"):
            expected = reference.statistic(name, dense[:, *roi], axis)
            preview = pool.preview(name, axis=axis, roi=roi).cpu()
            np.testing.assert_allclose(preview, expected, 2e-7)
        spread = bp.Field(pool, kind="normals").preview("stdev", axis=axis, roi=roi).cpu()
        expected = reference.mean_axis(dense[:, *roi], axis)[1]
        np.testing.assert_allclose(spread, expected, atol=0.1)
        np.testing.assert_array_equal(pool.read(roi).cpu(), dense[:, *roi])
        np.testing.assert_array_equal(pool.gather(points).cpu(), dense[:, *points.T].T)


@needs_cuda
def test_a_gather_is_tuned_behind_a_busy_card_and_never_inside_a_graph(tmp_path, backend):
    dense = reference.sparse_bytes(np.random.default_rng(0), 2, (70, 45, 99), BRICK)
    points = torch.randint(45, (5000, 3), device="cuda")
    expected = dense[:, *points.cpu().numpy().T].T
    with bp.load(reference.write_sidecar(tmp_path / "pair", dense, BRICK)) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(backend, "LAUNCH_WORTH_TUNING", 2**21)
            pool.gather(points)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replayed = pool.gather(points, check=False)
        graph.replay()
        np.testing.assert_array_equal(replayed.cpu(), expected)
        assert not tuning._marks

        torch.cuda._sleep(2 * 10**9)
        values = pool.gather(points, check=False)
        assert not torch.cuda.current_stream().query()
        np.testing.assert_array_equal(values.cpu(), expected)
        assert not (tmp_path / "cache").exists()
        pool.gather(points, check=False)
    (note,) = (tmp_path / "cache" / "tuning").iterdir()
    assert int(note.read_text()) in backend.BLOCKS["gather"]
