import numpy as np
import pytest

import napari_brickpool as bp

import reference


@pytest.fixture(params=["resident", "paged"])
def load(request, tmp_path, target):
    """Writes bytes in 8³ bricks and loads them, on each back end and in each mode."""

    def write_and_load(dense, names):
        path = reference.write_sidecar(tmp_path / names[0], dense, (8, 8, 8), names=names)
        memory = np.load(path / "table.npy").nbytes + 9 * len(dense) * 8**3
        is_paged = request.param == "paged"
        pool = bp.load(path, memory=memory if is_paged else None, paged=True, **target)
        assert pool.resident != is_paged
        return pool

    return write_and_load
