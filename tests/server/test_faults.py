"""Servers and clients that are killed, stalled or many."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_brickpool.core.cancellation import run_cancellable
from napari_brickpool.core.errors import BrickpoolError, Cancelled, DoesNotFit
from napari_brickpool.core.region import Region
from napari_brickpool.core.sizes import MIB
from napari_brickpool.engine.client import link as links
from napari_brickpool.model.queries import FieldRef, comparing, finding, loading, sheets, viewing
from napari_brickpool.model.queries.viewing import Purpose, TileRequest
from napari_brickpool.model.voxel_format import LoadOptions

from hosts import wait_until, without_shared_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and /proc")

VANISHING = """
import os, signal, sys
from napari_brickpool.core.region import Region
from napari_brickpool.engine.choosing import engine_for
from napari_brickpool.engine.wire import channel, codec, messages
from napari_brickpool.model.queries import FieldRef, finding, loading, viewing
engine = engine_for(sys.argv[1:], None)
listing = engine.run(finding.Discover((sys.argv[1],)))
region = Region.whole(listing.fields[0].shape)
(field,) = engine.run(loading.Load(listing.first_choice, region, "cpu"))
engine.run(loading.Fill((field.id,)))
ref = FieldRef(field.id, field.constants)
tile = viewing.TileRequest(ref, region, (2, 1, 1), viewing.Purpose.COMPLETE)
frame = channel.FRAME.pack(channel.Kind.WHOLE, 999, 0, 0) + codec.encode(messages.Ask(tile), 9999)
engine.connection.link._channel._connection.send(frame)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
def stack(tmp_path):
    """64 MiB of noise in a file."""
    values = np.random.default_rng(0).integers(1, 256, (256, 512, 512), np.uint8)
    np.save(path := tmp_path / "stack.npy", values)
    return path, values


@pytest.fixture
def idle(tmp_path):
    """A first path in which a server finds nothing to load."""
    (folder := tmp_path / "nothing").mkdir()
    return folder


def plane(field, z, **options):
    return TileRequest(field.ref, field.region.along(0, z, z + 1), (1, 1, 1), **options)


def exact(engine, field, z):
    return engine.tile(plane(field, z, purpose=Purpose.COMPLETE)).pixels[0]


def test_fields_come_back_under_their_ids_after_a_restart(start_host, opened, tmp_path):
    series = np.random.default_rng(0).integers(1, 99, (2, 9, 10, 11), np.uint8)
    for name, values in zip("ab", series, strict=True):
        np.save(tmp_path / f"{name}.npy", values)
    host = start_host(tmp_path / "a.npy", tmp_path / "b.npy")
    engine, address = host.engine(), host.address
    a, b = (opened(engine, tmp_path / f"{name}.npy") for name in "ab")
    engine.close(*(each.id for each in a.listing.fields))
    made = engine.run(comparing.Compare(a.ref, b.ref, a.ids + b.ids))
    request = TileRequest(FieldRef(made.id, made.constants), a.region, (1, 1, 1), Purpose.COMPLETE)

    host.kill()
    wait_until(lambda: "is lost" in "".join(engine.status(made.id).failures))
    with pytest.raises(BrickpoolError, match="is lost"):
        engine.tile(request)
    shown = engine.tile(plane(a, 3, purpose=Purpose.PLANE, screen_step=1))
    assert (shown.is_whole, np.isinf(shown.pixels).all()) == (False, True)
    with ThreadPoolExecutor() as background:
        waiting = background.submit(engine.tile, request)
        host.start()
        assert host.address.with_token == address.with_token
        assert_array_equal(waiting.result(60).pixels, series[1] - series[0].astype(float))
    wait_until(lambda: engine.status(a.ids[0]).is_resident)
    assert engine.status(made.id).failures == ()

    host.kill()
    np.save(tmp_path / "b.npy", series[1] + 1)
    host.start()
    wait_until(
        lambda: "have changed since it was opened" in "".join(engine.status(made.id).failures)
    )
    with pytest.raises(BrickpoolError, match="Open it again"):
        engine.tile(request)
    assert_array_equal(exact(engine, a, 3), series[0, 3])


def test_a_token_outlives_its_server_only_for_the_clients_that_it_leaves(start_host, idle):
    host = start_host(idle)
    (engine := host.engine()).run(loading.Survey())
    folder = Path(os.environ["XDG_STATE_HOME"])
    (note,) = (f for f in folder.rglob("*.json") if host.address.token in f.read_text())
    assert note.stat().st_mode & 0o077 == 0
    token, written = host.address.token, note.stat().st_mtime_ns
    engine.connection.link._channel.close()  # as when a tunnel ends before its server
    wait_until(lambda: note.stat().st_mtime_ns != written)
    host.kill()
    host.start()
    assert host.address.token == token
    engine.run(loading.Survey())
    host.kill()
    os.utime(note, (0, 0))
    host.start()
    assert host.address.token != token

    (engine := host.engine()).run(loading.Survey())
    assert note.exists()
    engine.connection.close()
    wait_until(lambda: not note.exists())
    token = host.address.token
    host.kill()
    host.start()
    assert host.address.token != token


def test_a_silent_server_is_shown_and_keeps_no_window_waiting(
    start_host, opened, scroll, monkeypatch
):
    monkeypatch.setattr(links, "SILENT_SECONDS", 1.5)
    field = opened(engine := (host := start_host(scroll.root)).engine(), scroll.root)
    host.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(BrickpoolError, match="is lost"):
            engine.run(finding.Plan(field.listing.first_choice))
        assert "does not answer" in engine.status(field.ids[0]).failures[0]
    finally:
        host.process.send_signal(signal.SIGCONT)
    wait_until(lambda: not engine.status(field.ids[0]).failures)
    assert engine.run(finding.Plan(field.listing.first_choice)).region == field.region


def test_cancel_reaches_the_server(start_host, idle):
    endless = """
import sys, napari_brickpool.engine.answers.finding as f
from napari_brickpool.core import cancellation, progress
def describe(*given, **options):
    try:
        progress.announce("working")
        cancellation.pause(600)
    finally:
        print("ENDED", file=sys.stderr, flush=True)
f.describe = describe
"""
    host, stop, reports = start_host(idle, first=endless), threading.Event(), []

    def note(*report):
        reports.append(report)
        stop.set()

    with pytest.raises(Cancelled):
        run_cancellable(stop, host.engine().run, finding.Describe("a"), note)
    assert reports == [(0, 0, "working")]
    wait_until(lambda: "ENDED" in host.errors)


def test_clients_share_a_pool_which_outlives_the_last_viewer(start_host, opened, stack):
    path, values = stack
    host = start_host(path, "--memory", "70MiB", "--device", "cpu")
    wait_until(lambda: "resident" in host.errors)
    for _ in range(2):
        engines = [host.engine() for _ in range(3)]
        fields = [opened(each, path, axis=0, fills=False) for each in engines]
        for z, (engine, field) in enumerate(zip(engines, fields, strict=True)):
            assert engine.status(field.ids[0]).is_resident
            assert_array_equal(exact(engine, field, z), values[z])
            engine.connection.close()

    np.save(path, (256 - values.astype(int)).astype(np.uint8))
    field = opened(engine := host.engine(), path, axis=0)
    assert_array_equal(exact(engine, field, 5), 256 - values[5].astype(int))


def test_the_cap_holds_for_all_clients_together(start_host, opened, stack, idle):
    path, values = stack
    host = start_host(idle, path, "--memory", "40MiB")
    first, second = host.engine(), host.engine()
    whole = opened(first, path, axis=0)
    assert not first.status(whole.ids[0]).is_resident
    half = Region((0, 0, 0), (128, 512, 512))
    assert not second.status(opened(second, path, region=half).ids[0]).is_resident
    with pytest.raises(DoesNotFit, match="the server's limit"):
        [opened(second, path, region=replace(half, start=(z, 0, 0))) for z in range(1, 9)]
    second.connection.close()
    first.close(*whole.ids)

    def fits_whole():
        # A try that stayed open would keep the leaving client's paged pool alive.
        field = opened(first, path, region=half)
        is_resident = first.status(field.ids[0]).is_resident
        first.close(*field.ids)
        return is_resident

    wait_until(fits_whole)
    assert_array_equal(exact(first, opened(first, path, region=half), 7), values[7])


def test_a_second_run_gets_its_share_of_a_paged_pools_memory(host, opened, stack, tmp_path):
    path, values = stack
    np.save(second := tmp_path / "second.npy", values // 2)
    first = opened(engine := host.engine(), path, axis=0, memory="20MiB")
    engine.close(*first.ids)
    selection = engine.run(finding.Discover((str(path), str(second)))).first_choice
    both = engine.run(loading.Load(selection, first.region, "cpu", "20MiB", 0, compares=True))
    refs = [FieldRef(each.id, each.constants) for each in both]
    made = engine.run(comparing.Compare(*refs, (), "20MiB"))
    first.ref = FieldRef(made.id, made.constants)
    assert_array_equal(np.abs(exact(engine, first, 9)), values[9] - values[9] // 2)


def test_one_clients_time_point_does_not_change_anothers(host, opened, tmp_path):
    import tifffile

    series = np.random.default_rng(0).integers(1, 99, (3, 9, 10, 11), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", series, imagej=True, metadata={"axes": "TZYX"})
    engines = host.engine(), host.engine()
    fields = [opened(each, path, options=LoadOptions(t=0)) for each in engines]
    engines[0].run(loading.Reload(fields[0].ids, 2))
    for engine, field, t in zip(engines, fields, (2, 0), strict=True):
        assert_array_equal(exact(engine, field, 4), series[t, 4])


def test_a_stalled_client_blocks_nobody_and_a_killed_one_leaves_nothing(
    start_host, opened, stack, idle
):
    path, values = stack
    host = start_host(idle, path)
    corner = opened(engine := host.engine(), path, region=Region((0, 0, 0), (9, 512, 512)))
    exact(engine, corner, 0)
    server, before, names = psutil.Process(host.process.pid), host.memory, os.listdir("/dev/shm")  # noqa: PTH208

    def rings():
        return Path(f"/proc/{server.pid}/maps").read_text().count("brickpool-ring")

    with subprocess.Popen([sys.executable, "-c", VANISHING, host.at(path)]) as client:
        try:
            wait_until(lambda: psutil.Process(client.pid).status() == "stopped")
            wait_until(lambda: host.memory > before + 180 * MIB)  # its pool, and its unread reply
            assert rings() == 2
            assert_array_equal(exact(engine, corner, 8), values[8])
        finally:
            client.kill()
    wait_until(lambda: host.memory < before + 40 * MIB and rings() == 1)
    host.kill()
    assert set(os.listdir("/dev/shm")) <= set(names)  # noqa: PTH208


def test_a_surface_is_sent_once(host, opened, scroll, monkeypatch):
    without_shared_memory(monkeypatch)
    field = opened(engine := host.engine(), scroll.root)
    grid = np.random.default_rng(0).normal(size=(200, 200, 3)).astype(np.float32) / 99
    grid += np.moveaxis(np.mgrid[12:13, 0:20:0.1, 0:20:0.1][:, 0], 0, -1)
    channel, sizes = engine.connection.link._channel, []
    monkeypatch.setattr(
        channel, "send", lambda n, m, send=channel.send: (sizes.append(len(m)), send(n, m))
    )
    queries = [sheets.Sample(field.ref, sheets.Flat("s", grid, offset), 1) for offset in (0, 1, 0)]
    answers = [engine.run(each).values for each in queries]
    assert [size > 10**5 for size in sizes] == [True, False, False]
    assert_array_equal(answers[0], answers[2])
    engine.connection.link._sent_arrays, sizes[:] = Everything(), []  # which the server has not got
    assert engine.run(replace(queries[0], section=sheets.Flat("s", grid + 1))).values.size
    assert [size > 10**5 for size in sizes] == [False, True]


class Everything(set):
    is_cleared = False

    def clear(self):
        self.is_cleared = True

    def copy(self):
        return set() if self.is_cleared else self

    def __contains__(self, name):
        return name is not None


def test_eight_clients_get_right_answers_with_flat_memory(
    start_host, opened, tmp_path, monkeypatch
):
    values = np.random.default_rng(0).integers(1, 256, (40, 160, 160), np.uint8)
    np.save(path := tmp_path / "a.npy", values)
    host, clients = start_host(path), []
    for index in range(8):
        if index == 4:
            without_shared_memory(monkeypatch)
        clients.append(
            (engine := host.engine(), opened(engine, path), np.random.default_rng(index))
        )

    def ask(client, count):
        engine, field, rng = client
        for turn in range(count):
            z, y, x = map(int, rng.integers(0, 32, 3))
            if turn % 3 == 0:
                assert_array_equal(exact(engine, field, z), values[z])
            elif turn % 3 == 1:
                result = engine.run(viewing.Preview((field.ref,), ("mean",), 0, (z, z + 8)))
                assert_allclose(
                    result.previews[0].pictures[0].pixels, values[z : z + 8].mean(0), 1e-6
                )
            else:
                assert engine.run(viewing.Probe(field.ref, (z, y, x)))["value"] == values[z, y, x]

    memory = []
    with ThreadPoolExecutor(8) as threads:
        for count in (200, 800):
            list(threads.map(ask, clients, [count] * 8))
            memory.append(np.array([host.memory, psutil.Process().memory_info().rss]))
    print(np.divide(memory, MIB))
    # The pictures of the second round add up to 420 MiB.
    assert (memory[1] - memory[0] < 48 * MIB).all()
