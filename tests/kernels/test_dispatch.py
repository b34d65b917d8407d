import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.kernels import dispatch

CARD = torch.device("cuda:0")
choose = dispatch.choose_backend.__wrapped__


@pytest.fixture(autouse=True)
def _working_compiler(monkeypatch):
    monkeypatch.setattr(dispatch, "_import", lambda name: name)
    monkeypatch.setattr(dispatch, "_try_out", lambda kernels, device: None)


def test_an_old_card_gets_torch_and_the_reason(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    with pytest.warns(UserWarning, match="slower torch kernels"):
        chosen = choose("auto", CARD)
    assert chosen.kernels == "torch"
    assert "needs compute capability 7.0, and cuda:0 has 6.1" in str(chosen)
    with pytest.raises(bp.BrickpoolError, match=r"has 6\.1"):
        choose("triton", CARD)


@pytest.mark.parametrize("capability", [(7, 0), (12, 0)])
def test_a_newer_card_gets_triton(monkeypatch, capability):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert choose("auto", CARD).kernels == "triton"
