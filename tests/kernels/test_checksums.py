import google_crc32c
import numpy as np
import pytest
import torch

from napari_brickpool.kernels.dispatch import choose_backend

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.mark.parametrize("voxels", [1, 27, 512, 513, 2 * 40 * 33, 32**3, 100**3])
def test_triton_sums_bricks_as_a_crc_library_does(voxels):
    rng, card = np.random.default_rng(voxels), torch.device("cuda:0")
    slots = rng.integers(0, 256, (3, 11, voxels), np.uint8)
    slots[:, 0], slots[:, 1] = 0, 255
    chosen = rng.permutation(11).astype(np.int32)[:9]
    expected = [[google_crc32c.value(each.tobytes()) for each in row] for row in slots[:, chosen]]
    sum_slots = choose_backend("triton", card).kernels.checksums
    assert sum_slots(torch.from_numpy(slots).to(card), chosen).tolist() == expected
