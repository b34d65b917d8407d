"""Packs and previews on a Dask cluster of two worker processes on loopback."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from itertools import product

import numpy as np
import psutil
import pytest
import torch
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.convert.pack import distributed as pack_on_cluster
from napari_brickpool.core import cluster as clusters
from napari_brickpool.pool import distributed as on_cluster

import reference
import stores

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("cluster")

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
LOOPBACK |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def scheduler(cluster):
    cluster.wait_for_workers(2, 60)
    return cluster.scheduler_address


@contextmanager
def losing_a_worker(cluster, server, files):
    """Kills one while both hold a slab, and others are done."""
    server.fail(files, None, times=12)
    server.fail(files, "stall")
    killed = []

    def kill():
        ports = {server.server_port}
        while not killed and not server.gate.wait(0.05):
            for nanny in cluster.workers.values() if server.held else ():
                process = psutil.Process(nanny.pid)
                if ports & {each.raddr.port for each in process.net_connections() if each.raddr}:
                    process.kill()
                    killed.append(process)
                    break
        server.gate.set()

    killer = threading.Thread(target=kill)
    killer.start()
    try:
        yield
    finally:
        server.gate.set()
        killer.join()
    assert killed


def same_files(first, second):
    names = sorted(path.name for path in first.iterdir() if path.name != "meta.json")
    return len(names) > 3 and all(
        (first / n).read_bytes() == (second / n).read_bytes() for n in names
    )


def test_a_dataset_packs_to_the_same_bytes(scheduler, tmp_path, brickpool, monkeypatch):
    monkeypatch.setattr(pack_on_cluster, "SLAB_BYTES", 9000)
    data = stores.write_dataset(tmp_path / "scroll")
    ct = stores.write_array(tmp_path / "ct.zarr", data.distance[0, ::4, ::4, ::4] // 64)
    options = "pack", data.root, "--brick", "8", "--mask", ct, "--roi", "3:22,:,:"
    assert brickpool(*options, "-o", "threads")[0] == 0
    assert brickpool(*options, "-o", "workers", "--scheduler", scheduler)[0] == 0
    for name in (path.name for path in data.paths):
        assert same_files(tmp_path / "threads" / name, tmp_path / "workers" / name)


def test_a_file_packs_through_a_window(scheduler, tmp_path, dense):
    np.save(tmp_path / "a.npy", dense.astype(np.uint16))
    out = bp.pack(tmp_path / "a.npy", tmp_path / "out", window=(1, 255), scheduler=scheduler)
    assert_array_equal(reference.read_sidecar(out), dense)


@pytest.mark.parametrize(
    "options",
    [
        "--field normals --stat mean",
        "--field normals --stat stdev --axis x --roi 9:23,2:,:",
        "--field grad_mag --stat stdev --axis y --memory 2KiB",
        "--field surf_sdt --stat sum --raw",
        "--field grad_mag --stat brightest --axis y --slices 3,9-17",
        "--field grad_mag --stat min --slices 9::5 --offset maps.npy --cells 1,0,1",
    ],
)
def test_previews_are_identical(scheduler, tmp_path, brickpool, options):
    data = stores.write_dataset(tmp_path / "scroll")
    np.save("maps.npy", np.random.default_rng(0).normal(size=(2, 20, 28)))
    command = "preview", data.root, *options.split()
    assert brickpool(*command, "-o", "threads.npy")[0] == 0
    code, said = brickpool(*command, "-o", "workers.npy", "--scheduler", scheduler)
    assert code == 0
    assert f"on the cluster's {'cuda' if torch.cuda.is_available() else 'cpu'}" in said
    assert_array_equal(np.load("workers.npy"), np.load("threads.npy"))
    if "--raw" in options:
        assert_array_equal(np.load("workers.npy"), data.distance.sum(1))


def test_a_workers_error_reaches_the_user(scheduler, tmp_path, dense, brickpool):
    store = stores.write_array(tmp_path / "a.zarr", dense[0] | 1)
    (store / "2/1/1").write_bytes(b"junk")
    for command in (("pack", "-o", "out"), ("preview", "--stat", "max", "-o", "out.npy")):
        code, _ = brickpool(command[0], store, *command[1:], "--scheduler", scheduler)
        assert "On the worker" in code
        assert "2/1/1 is corrupt" in code
    assert not [path for path in tmp_path.glob("*out*") if path.suffix != ".lock"]


def test_a_worker_with_other_data_is_refused(scheduler, tmp_path, dense, brickpool, monkeypatch):
    connected = clusters.connected

    def lose_a_chunk_first(address):
        next(path for path in store.glob("*/*/*")).unlink()
        return connected(address)

    store = stores.write_array(tmp_path / "a.zarr", dense[0])
    for module in ("convert.pack.jobs", "engine.answers.loading"):
        monkeypatch.setattr(f"napari_brickpool.{module}.connected", lose_a_chunk_first)
    for command in (("pack", "-o", "out"), ("preview", "--stat", "max", "-o", "out.npy")):
        code, _ = brickpool(command[0], store, *command[1:], "--scheduler", scheduler)
        assert "than where the command runs" in code


@pytest.mark.parametrize(
    ("form", "successor"),
    [*product(["sidecar", "Zarr"], ["same bricks", "fewer bricks"]), ("sidecar", "other name")],
)
@pytest.mark.parametrize("command", ["pack -o out", "preview --stat max -o out.npy"])
def test_a_replaced_source_is_named_as_the_cause(
    scheduler, tmp_path, dense, brickpool, monkeypatch, form, command, successor
):
    connected, source = clusters.connected, tmp_path / "a.zarr"

    def publish(values, name="first"):
        if form == "Zarr":
            stores.write_array(source, values, overwrite=True)
        else:
            bp.pack([values], source, names=[name], brick=8, force=True)

    def replace_it_first(address):
        values = dense[1] if successor == "fewer bricks" else dense[1] | 1
        publish(values, "second" if successor == "other name" else "first")
        return connected(address)

    publish(dense[0] | 1)
    for module in ("convert.pack.jobs", "engine.answers.loading"):
        monkeypatch.setattr(f"napari_brickpool.{module}.connected", replace_it_first)
    code, _ = brickpool(*command.split(), source, "--scheduler", scheduler)
    assert "changed while it was being read" in code
    assert not [path for path in tmp_path.glob("*out*") if path.suffix != ".lock"]


def test_a_workers_stale_copy_is_refused(scheduler, tmp_path, dense, brickpool, monkeypatch):
    ours, stale = (bp.pack([c | 1], tmp_path / f"{n}", brick=8) for n, c in enumerate(dense))
    for module in (on_cluster, pack_on_cluster):
        monkeypatch.setattr(module, "afresh", lambda place: stale)
    for command in (("pack", "-o", "out"), ("preview", "--stat", "max", "-o", "out.npy")):
        code, _ = brickpool(*command, ours, "--scheduler", scheduler)
        assert "than where the command runs" in code


def test_a_task_that_times_out_is_reported(scheduler):
    def work(_):
        raise TimeoutError("its own")

    with clusters.connected(scheduler) as cluster, pytest.raises(bp.BrickpoolError, match="own"):
        list(cluster.in_order(work, [0], lambda _: None))


def test_patience_counts_from_the_start_of_a_wait(monkeypatch):
    monkeypatch.setattr(clusters, "PATIENCE_SECONDS", 1)
    waits = []
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as idle,
        clusters.connected(idle.scheduler_address) as cluster,
    ):
        time.sleep(1)
        with pytest.raises(bp.BrickpoolError, match="no worker"):
            list(cluster.in_order(abs, [0], waits.append))
    assert waits


def test_an_array_in_memory_is_refused(scheduler, tmp_path, dense):
    with pytest.raises(bp.BrickpoolError, match="workers cannot read"):
        bp.pack(dense, tmp_path / "out", scheduler=scheduler)


def test_workers_of_a_machine_take_its_cards_in_turn(scheduler, monkeypatch):
    with clusters.connected(scheduler) as cluster:
        assert sorted(cluster._ranks().values()) == [0, 1]
        ranks = cluster.in_order(lambda _: clusters.rank_on_host(), range(40), lambda _: None)
        assert set(ranks) == {0, 1}
    monkeypatch.setattr(on_cluster, "available_devices", lambda: ["cuda:0", "cuda:1", "cpu"])
    assert [on_cluster.worker_device("auto", n) for n in range(3)] == [
        "cuda:0",
        "cuda:1",
        "cuda:0",
    ]
    assert on_cluster.worker_device("cpu", 1) == "cpu"


@pytest.mark.parametrize("work", ["preview", "pack"])
def test_losing_a_worker_loses_nothing(
    cluster, scheduler, server, tmp_path, dense, brickpool, work
):
    stores.write_array(tmp_path / "a.zarr", dense[0])
    options = ["--stat", "sum", "--raw", "-o", "a.npy"] if work == "preview" else ["-o", "out"]
    options += ["--brick", "8"] * (work == "pack")
    with losing_a_worker(cluster, server, r"\d/\d/\d$"):
        assert brickpool(work, f"{server.url}/a.zarr", *options, "--scheduler", scheduler)[0] == 0
    if work == "preview":
        assert_array_equal(np.load("a.npy"), dense[:1].sum(1))
    else:
        assert_array_equal(reference.read_sidecar(tmp_path / "out"), dense[:1])


@pytest.mark.parametrize("trouble", ["no worker", "scheduler lost"])
def test_a_cluster_that_cannot_work_is_reported(sidecar, tmp_path, monkeypatch, trouble):
    monkeypatch.setattr(clusters, "PATIENCE_SECONDS", 0.3 if trouble == "no worker" else 120)
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 1)

    def watch(done, total, detail):
        if trouble == "scheduler lost" and detail == "waiting for a worker":
            with suppress(Exception):
                idle.close()

    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as idle,
        pytest.raises(
            bp.BrickpoolError, match="no worker" if trouble == "no worker" else "was lost"
        ),
    ):
        bp.pack(sidecar, tmp_path / "out", scheduler=idle.scheduler_address, progress=watch)
    assert not (tmp_path / "out").exists()


def test_a_wrong_address(sidecar, brickpool, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        silent = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        malformed = ((each, "no scheduler's") for each in ("", "http://a:1", "a:b", "tcp://a"))
        for address, message in ((f" {silent}/", f"answers at {silent}:"), *malformed):
            assert message in brickpool("pack", sidecar, "-o", "a", "--scheduler", address)[0]


def test_a_damaged_brick_fails_a_preview(scheduler, tmp_path, dense, brickpool):
    reference.blank_last_bricks(bp.pack(dense, tmp_path / "a", brick=8), 1, channels=[0, 1])
    said = brickpool("preview", "a", "--stat", "max", "-o", "a.npy", "--scheduler", scheduler)[0]
    assert "fails its checksum" in said
    assert not (tmp_path / "a.npy").exists()


def test_workers_count_what_a_window_clips(scheduler, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(1, 64_001, dtype=np.uint16).reshape(40, 40, 40))
    with pytest.warns(UserWarning, match="25.00% of the values clipped"):
        bp.pack(tmp_path / "a.npy", tmp_path / "a", window="1:48000", scheduler=scheduler)


def test_workers_ask_again_for_absent_chunks(scheduler, tmp_path, server, dense):
    stores.write_array(tmp_path / "a.zarr", dense[0] | 1)
    server.fail("/3/1/1", 404, times=2)
    with pytest.raises(bp.BrickpoolError, match="does not exist, and now it does"):
        bp.pack(f"{server.url}/a.zarr", tmp_path / "a", scheduler=scheduler)
