"""torch answers while a tuned kernel compiles, and gives way to it afterwards."""

import json
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.core.cancellation import run_cancellable
from napari_brickpool.core.progress import listening
from napari_brickpool.kernels.compiling import Compiler, NotCompiled, ahead_of_need, checkpoint
from napari_brickpool.kernels.dispatch import WAIT_VARIABLE, Choice
from napari_brickpool.kernels.standby import Standby
from napari_brickpool.solvers.structure_tensor import StructureTensor

import reference

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")

_FIRST_RUN = """
import json, sys, time, numpy as np, napari_brickpool as bp
from napari_brickpool.kernels.torch import backend
calls, read = [], backend.read
backend.read = lambda *given: calls.append(1) or read(*given)
pool, answers = bp.load(sys.argv[1], device=sys.argv[2]), []
while not answers or answers[-1][0]:
    calls.clear()
    total = int(pool.read().sum())
    answers.append((len(calls), total))
    time.sleep(0.1)
print(json.dumps([pool.backend, answers]))
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_first_run_starts_with_torch_and_a_second_does_not(sidecar, dense, tmp_path, device):
    caches = {"NUMBA_CACHE_DIR": str(tmp_path / "n"), "TRITON_CACHE_DIR": str(tmp_path / "t")}
    run = partial(
        subprocess.check_output,
        [sys.executable, "-W", "error:Using", "-c", _FIRST_RUN, sidecar, device],
        env=os.environ | caches | {WAIT_VARIABLE: ""},
        timeout=600,
    )
    backend, answers = json.loads(run())
    assert backend == {"cpu": "numba", "cuda": "triton"}[device]
    assert answers[0] == [1, dense.sum()]
    assert {total for _, total in answers} == {dense.sum()}
    assert json.loads(run())[1] == [[0, dense.sum()]]


@pytest.fixture
def pending():
    """A back end whose kernels compile until the test says so."""

    def tuned():
        if not future.done() or future.exception():
            raise NotCompiled(future)
        return "tuned"

    def plain():
        own.meanwhile()
        checkpoint()
        return "plain"

    future, backend = Future(), SimpleNamespace
    kernels = Standby(
        "fast",
        backend(read=tuned, directions=tuned, slide=tuned),
        backend(read=plain, directions=plain, slide=None),
    )
    return (own := SimpleNamespace(kernels=kernels, future=future, meanwhile=lambda: None))


def test_a_long_stand_in_gives_way_and_can_be_cancelled(pending):
    assert pending.kernels.read() == "plain"
    with pytest.raises(NotCompiled):
        pending.kernels.slide()
    pending.meanwhile = (stop := threading.Event()).set
    with pytest.raises(bp.Cancelled):
        run_cancellable(stop, pending.kernels.read)
    pending.meanwhile = partial(pending.future.set_result, None)
    assert pending.kernels.read() == "tuned"


def test_normals_wait_for_their_kernel_and_say_so(pending):
    heard = []
    with listening(lambda *said: heard.append(said[2]) or pending.future.set_result(None)):
        assert pending.kernels.directions() == "tuned"
    assert "Compiling" in heard[0]


def test_a_script_hears_of_that_wait_and_can_cancel_it(pending, monkeypatch):
    scan, heard, cancel = bp.Field(bp.load(np.ones((8, 8, 8), np.uint8))), [], threading.Event()
    monkeypatch.setattr(StructureTensor, "compile", lambda self: pending.kernels.directions())

    def progress(*said):
        heard.append(said[2])
        threading.Timer(0.05, cancel.set).start()

    with pytest.raises(bp.Cancelled):
        bp.estimate_normals(scan, progress=progress, cancel=cancel)
    assert "Compiling" in heard[0]


@pytest.mark.parametrize("name", ["read", "directions"])
def test_a_compiler_that_fails_leaves_torch_and_the_reason(pending, name):
    pending.future.set_exception(RuntimeError("no C compiler"))
    with pytest.warns(UserWarning, match="slower torch kernels") as caught:
        assert [getattr(pending.kernels, name)() for _ in range(2)] == ["plain"] * 2
    assert len(caught) == 1
    assert str(Choice("fast", pending.kernels)).startswith("torch kernels (fast does not work")


@pytest.mark.parametrize("python", [sys.executable, "/no/such/python", "false"])
def test_what_is_needed_goes_before_what_is_likely(tmp_path, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    compiler, order, busy, gate = Compiler(1), [], threading.Event(), threading.Event()

    def ask(name):
        remote = partial(Path.touch, tmp_path / name)
        return compiler.ask(name, remote, lambda: (busy.set(), gate.wait(), order.append(name)))

    ask("a")
    assert busy.wait(60)
    with ahead_of_need():
        futures = list(map(ask, "bcd"))
    assert ask("d") is futures[2]
    gate.set()
    futures[1].result(60)
    assert order == list("adbc")
    assert len(list(tmp_path.iterdir())) == 4 * Path(python).is_absolute() * Path(python).exists()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_compiles_for_itself():
    compiler, gate = Compiler(1), threading.Event()
    pending = compiler.ask("a", int, gate.wait)
    fork = multiprocessing.get_context("fork").Process(
        target=lambda: compiler.ask("a", int, int).result(60)
    )
    fork.start()
    fork.join()
    gate.set()
    assert (fork.exitcode, pending.result(60)) == (0, None)


def test_a_rehearsal_needs_no_bricks_and_asks_for_the_previews_kernels(tmp_path, monkeypatch):
    from napari_brickpool.engine import rehearsal
    from napari_brickpool.kernels.numba import backend

    asked, reduce = set(), backend.reduce
    monkeypatch.setattr(backend, "reduce", lambda *a: asked.add(a[2:4]) or reduce(*a))
    pairs = np.full((2, 8, 8, 8), 100, np.uint8)
    path = reference.write_sidecar(tmp_path / "n", pairs, (8, 8, 8), names=["nx", "ny"])
    field = bp.Field(bp.load(path, device="cpu"))
    for axis in range(3):
        field.preview("mean", axis=axis), field.preview("max", axis=axis)
    needed, asked = asked, set()
    (path / "channel_0.u8").unlink()
    rehearsal._go_through([rehearsal.blank_field(field.found, field.pool.device)])
    assert needed <= asked
