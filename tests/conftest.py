import gc
import os
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.cli.app import main
from napari_brickpool.engine import choosing
from napari_brickpool.io.remote import disk_cache, web

import hosts
import reference
import serving
import stores

# Or else a test of a tuned kernel might get torch, which stands in while that compiles.
os.environ["BRICKPOOL_WAIT_FOR_KERNELS"] = "1"

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


def pytest_collection_modifyitems(items):
    """Windows take longest, so they start first. The last find the kernels already compiled."""
    last = {"test_benchmark.py", "test_cluster.py"}
    items.sort(key=lambda item: ("qapp" not in item.fixturenames, item.path.name in last))


def pytest_collection_finish():
    """napari collects garbage after each window, which would walk every imported module."""
    gc.freeze()


@pytest.fixture(
    params=[
        pytest.param(("cpu", "numba"), id="numba"),
        pytest.param(("cpu", "torch"), id="torch"),
        pytest.param(("cuda", "triton"), id="triton", marks=needs_cuda),
        pytest.param(("cuda", "torch"), id="torch-cuda", marks=needs_cuda),
    ]
)
def target(request):
    """Keywords for `load`, once for each back end."""
    return dict(zip(("device", "backend"), request.param, strict=True))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep the sample out of the real cache folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def host(tmp_path_factory, _own_cache):
    """One `brickpool serve` for all tests, which may read every test's folder."""
    with hosts.Host(tmp_path_factory.mktemp("nothing"), tmp_path_factory.getbasetemp()) as host:
        yield host


@pytest.fixture
def start_host():
    """Starts a `brickpool serve` of the test's own, with the given arguments."""
    with ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(hosts.Host(*given, **options))


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    with hosts.running_sshd(tmp_path, monkeypatch) as daemon:
        yield daemon


@pytest.fixture(autouse=True)
def _no_server_is_remembered():
    yield
    choosing._disconnect_all()
    choosing._BY_SERVER.clear()


@pytest.fixture(autouse=True)
def settings_file(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("settings") / "settings.json"
    monkeypatch.setenv("BRICKPOOL_SETTINGS", str(path))
    return path


@pytest.fixture
def server(tmp_path, tmp_path_factory, monkeypatch):
    """Serves the test's folder. It has an empty cache, and retries come quickly."""
    server = serving.Server(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
    monkeypatch.setenv("BRICKPOOL_CACHE_DIR", str(tmp_path_factory.mktemp("remote")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(web, "FIRST_PAUSE_SECONDS", 0.001)
    web._server.cache_clear()
    yield server
    server.stop()
    disk_cache.disconnect()


@pytest.fixture
def dense():
    """Two channels of ragged shape, for 8 x 8 x 8 bricks."""
    return reference.sparse_bytes(np.random.default_rng(5), 2, (37, 21, 30), (8, 8, 8))


@pytest.fixture
def sidecar(tmp_path, dense):
    return reference.write_sidecar(tmp_path / "volume", dense, (8, 8, 8))


@pytest.fixture
def scroll(tmp_path):
    """A small dataset with Scroll 1's units: its stores, and their sidecars."""
    data = stores.write_dataset(tmp_path / "units")
    bp.pack(data.root, brick=8)
    return data


@pytest.fixture
def brickpool(monkeypatch, capsys, tmp_path):
    """Runs the command here, and gives its exit code or message, and its output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["brickpool", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().out

    return run


@pytest.fixture(params=["resident", "paged"])
def load(request, tmp_path, target):
    """Writes bytes in 8³ bricks and loads them, on each back end and in each mode."""

    def write_and_load(dense, names):
        path = reference.write_sidecar(tmp_path / names[0], dense, (8, 8, 8), names=names)
        memory = np.load(path / "table.npy").nbytes + 10 * len(dense) * 8**3
        is_paged = request.param == "paged"
        pool = bp.load(path, memory=memory if is_paged else None, paged=True, **target)
        assert pool.resident != is_paged
        return pool

    return write_and_load
