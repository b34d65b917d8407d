"""The choice of a CUDA tiling. All but the timing itself runs anywhere."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.kernels import triton_tuning as tuning
from napari_brickpool.kernels.interface import Want

import reference

BRICK = (32, 32, 32)
OPTIONS = tuning.candidates(BRICK, 0, Want.TOTAL)


@pytest.fixture(autouse=True)
def _untuned(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(tuning, "_chosen", {})


@pytest.fixture
def choose(monkeypatch):
    """Gives the choice of a new process on a card whose fastest option is known, and the trials."""
    monkeypatch.setattr(tuning, "_card", str)
    monkeypatch.setattr(tuning, "_milliseconds", lambda work, tiling: work(tiling))

    def in_a_new_process(card, fastest, nbytes=2**30):
        slots, trials = SimpleNamespace(device=card, nbytes=nbytes), []
        bricks = SimpleNamespace(slots=slots, brick=BRICK, channels=2)

        def work(tiling):
            trials.append(tiling)
            if fastest is None:
                raise torch.OutOfMemoryError
            return 1 if tiling == OPTIONS[fastest] else 2

        tuning._chosen.clear()
        (choice,) = {tuning.choose_tiling(bricks, 0, Want.TOTAL, work) for _ in range(2)}
        return OPTIONS.index(choice), len(trials)

    return in_a_new_process


def test_each_card_is_timed_once(choose):
    assert choose("one", 1) == (1, len(OPTIONS))
    assert choose("another", 2) == (2, len(OPTIONS))
    assert choose("one", 0) == (1, 0)


def test_a_small_pool_or_a_full_card_decides_nothing(choose):
    assert choose("one", 1, nbytes=2**20) == (0, 0)
    assert choose("one", None) == (0, 1)
    assert choose("one", 1) == (1, len(OPTIONS))


def test_a_damaged_or_unwritable_cache_only_costs_time(choose, tmp_path):
    choose("one", 1)
    (note,) = (tmp_path / "cache" / "tilings").iterdir()
    note.write_bytes(b"\xff\0")
    assert choose("one", 2) == (2, len(OPTIONS))
    note.unlink()
    note.parent.rmdir()
    note.parent.touch()
    assert choose("one", 1) == (1, len(OPTIONS))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("option", range(3))
def test_every_tiling_is_exact(tmp_path, monkeypatch, axis, option):
    dense = reference.sparse_bytes(np.random.default_rng(axis), 2, (70, 45, 99), BRICK)
    roi, candidates = np.s_[3:69, 5:44, 2:97], tuning.candidates
    monkeypatch.setattr(tuning, "candidates", lambda *key: (candidates(*key) * 2)[option:][:1])
    with bp.load(reference.write_sidecar(tmp_path / "pair", dense, BRICK)) as pool:
        for name in ("max", "stdev"):
            expected = reference.statistic(name, dense[:, *roi], axis)
            np.testing.assert_allclose(pool.preview(name, axis=axis, roi=roi).cpu(), expected, 2e-7)
        spread = bp.Field(pool, kind="normals").preview("stdev", axis=axis, roi=roi).cpu()
    np.testing.assert_allclose(spread, reference.mean_axis(dense[:, *roi], axis)[1], atol=0.1)
