import numpy as np
import pytest
import torch

from napari_brickpool.analysis.contrast import ContrastProbe


@pytest.mark.parametrize("filled", [1, 0.27, 0.001, 0.00001])
def test_contrast_fits_the_data_however_sparse(target, filled):
    rng = np.random.default_rng(0)
    values = rng.uniform(10, 110, (1000, 1024)).astype(np.float32)
    values[rng.random(values.shape) >= filled] = np.nan
    contrast = ContrastProbe(torch.from_numpy(values).to(target["device"])).contrast()
    assert contrast.extremes == (np.nanmin(values), np.nanmax(values))
    expected = np.nanpercentile(values, (0.5, 99.5), method="nearest")
    np.testing.assert_allclose(contrast.limits, expected, atol=0.4)
