"""A slab of a sidecar's bytes that slides gives the very totals of one that is summed afresh."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.core.progress import silent
from napari_brickpool.kernels.numba import backend
from napari_brickpool.model.statistics import Options
from napari_brickpool.pool.running_sums import RunningSums

import reference

SHAPE = (90, 85, 88)


@pytest.mark.parametrize("brick", [(32, 32, 32), (7, 8, 9)])
@pytest.mark.parametrize(("kind", "channels"), [("scalar", 2), ("normals", 2), ("normals", 3)])
def test_with_any_channels_and_masks(tmp_path, monkeypatch, brick, kind, channels):
    rng, slides, slide = np.random.default_rng(0), [], backend.slide
    monkeypatch.setattr(backend, "slide", lambda *given: slides.append(slide(*given)))

    def load(name, count, brick):
        dense = reference.sparse_bytes(rng, count, SHAPE, brick)
        return bp.load(reference.write_sidecar(tmp_path / name, dense, brick), device="cpu")

    field, running = bp.Field(load("a", channels, brick), kind=kind), RunningSums()
    spans = [(5, 75), (6, 76), (7, 76), (6, 77), (7, 78), (6, 77)]
    for axis in range(3):
        for mask in (None, load(f"b{axis}", 1, brick), load(f"c{axis}", 1, (16, 4, 8))):
            for span in spans:
                roi, options = (
                    field.pool.storage.region.along(axis, *span),
                    Options(("stdev",), axis),
                )
                slid, fresh = (
                    field.reduce(options, roi.slices, mask, silent, sums).totals.parts
                    for sums in (running, None)
                )
                for ours, theirs in zip(slid, fresh, strict=True):
                    assert_array_equal(ours, theirs)
    assert len(slides) == 9 * (len(spans) - 1)
