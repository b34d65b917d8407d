"""Sidecars on a server: the right bytes, few requests, and each fault survived or reported."""

import json
import os
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.compat import ResidentBrickPool
from napari_brickpool.io.paths import user_place
from napari_brickpool.io.remote import address, disk_cache, web
from napari_brickpool.io.remote.listings import of_bucket_page, of_index_page
from napari_brickpool.io.remote.ranges import merged_runs
from napari_brickpool.sources.discovery import find_fields

import reference
import stores


def lazy(url):
    """Nothing is read until it is asked for."""
    return bp.load(url, memory=20_000, paged=True)


@pytest.mark.parametrize("scheme", ["url", "s3"])
@pytest.mark.parametrize("lists", [True, False])
def test_an_address_loads_as_a_path_does(server, sidecar, dense, target, scheme, lists):
    server.lists, roi = lists, np.s_[7:30, :, 9:]
    reference.edit_meta(sidecar, drop=["channels", "channel_names"])
    with bp.load(f"{getattr(server, scheme)}/volume", roi=roi, **target) as pool:
        assert pool.resident
        assert_array_equal(pool.read().cpu(), dense[:, *roi])


@pytest.mark.parametrize(
    "form", [" {}/a%20b%23/ ", '"{}/a b%23"', "<{}/a%20b%23/meta.json>", "{}/x/../a%20b%23?C=N#top"]
)
def test_addresses_as_they_are_pasted(server, sidecar, dense, form):
    sidecar.rename(sidecar.with_name("a b#"))
    assert_array_equal(bp.load(form.format(server.url)).read().cpu(), dense)
    assert_array_equal(bp.load(f"{server.s3}/a b#").read().cpu(), dense)


@pytest.mark.parametrize("scheme", ["url", "s3"])
def test_a_remote_dataset_has_its_fields_and_units(server, tmp_path, brickpool, scheme):
    data, url = stores.write_dataset(tmp_path / "scroll"), f"{getattr(server, scheme)}/scroll"
    bp.pack(data.root, brick=8)
    local, remote = (json.loads(brickpool("info", at, "--json")[1]) for at in (data.root, url))
    for facts in (*local["fields"], *remote["fields"]):
        facts["path"] = facts["path"].partition("/scroll/")[2]
    assert remote == local
    field = bp.Field(bp.load(url, field="grad_mag"))
    assert field.voxel_size_um == pytest.approx((38.4,) * 3)
    assert_array_equal(field.pool.read().cpu(), data.gradient)
    assert brickpool("preview", url, "--field", "normals", "--stat", "sum", "-o", "a.npy")[0] == 0
    assert_array_equal(np.load("a.npy"), data.pairs.sum(1))
    code, report = brickpool("verify", url, "--full")
    assert (code, report.count("equal in full"), report.count("as packed")) == (0, 3, 3)


def test_fitting_code_takes_an_address(server, sidecar, dense):
    pool = ResidentBrickPool(f"{server.url}/volume", device="cpu", label="a")
    assert_array_equal(pool.gather(np.argwhere(dense[0])), dense[:, dense[0] > 0].T)


@pytest.mark.parametrize(
    "roi", [np.s_[40:90], np.s_[:, 30:50], np.s_[:, :, :112], np.s_[:, :, 8:9]]
)
def test_only_the_needed_bytes_are_fetched_and_only_once(server, tmp_path, roi):
    dense = reference.sparse_bytes(np.random.default_rng(0), 1, (128, 96, 120), (8, 8, 8))
    bp.pack(dense, tmp_path / "a", brick=8)
    pool = bp.load(f"{server.url}/a", roi=roi)
    assert_array_equal(pool.read().cpu(), dense[:, *pool.roi])
    own = pool.storage.bricks.slots.nbytes
    assert own <= sum(server.sent("u8")) <= 1.1 * own
    if roi in (np.s_[40:90], np.s_[:, :, :112]):
        assert len(server.sent("u8")) <= 2 + 8
    server.requests.clear()
    assert_array_equal(bp.load(f"{server.url}/a", roi=roi).read().cpu(), dense[:, *pool.roi])
    assert sorted(server.sent("u8")) == [1, 8**3]  # its stamp, and the empty row


def test_merged_runs_cover_their_rows_with_little_waste():
    rng = np.random.default_rng(0)
    for share in (0.01, 0.5, 0.9, 0.95, 1):
        rows = np.flatnonzero(rng.random(3000) <= share)
        runs = merged_runs(rows, 2**15)
        covered = np.concatenate(runs)
        assert np.isin(rows, covered).all()
        assert len(covered) == len(set(covered)) <= 1.1 * len(rows)
        assert max(map(len, runs)) <= 128
    assert len(runs) == 24


def test_ranges_are_fetched_side_by_side(server, sidecar):
    pool = lazy(f"{server.url}/volume")
    server.fail("u8", "stall")
    reader = threading.Thread(target=pool.read, args=(np.s_[8:9],))
    reader.start()
    deadline = time.monotonic() + 30
    while server.held < 3 and time.monotonic() < deadline:
        time.sleep(0.01)
    held = server.held
    server.gate.set()
    reader.join()
    assert held >= 3


@pytest.mark.parametrize(
    "fault", [429, 500, 502, 503, "drop", "hang up", "short body", "parts with 200"]
)
@pytest.mark.parametrize("files", ["u8", "."])
def test_a_passing_fault_is_survived(server, sidecar, dense, fault, files):
    pool = lazy(f"{server.url}/volume") if files == "u8" else None
    server.fail(files if fault != "short body" else "u8|npy", fault, times=5)
    pool = pool or lazy(f"{server.url}/volume")
    assert_array_equal(pool.preview("sum").cpu(), dense.sum(1))
    assert server.faults[0].left == 0


def test_pauses_double_and_heed_the_server(server, sidecar, monkeypatch):
    pool, pauses = lazy(f"{server.url}/volume"), []
    monkeypatch.setattr(web, "FIRST_PAUSE_SECONDS", 0.25)
    monkeypatch.setattr(web, "pause", pauses.append)
    file = pool.storage.source.files[0]
    server.fail("u8", 503)
    with pytest.raises(bp.BrickpoolError, match=r"503.*7 attempts"):
        file.get(span=range(9))
    assert_allclose(pauses, 0.25 * 2 ** np.arange(6), rtol=0.25)
    monkeypatch.setattr(server, "retry_after", 40)
    with pytest.raises(bp.BrickpoolError):
        file.get(span=range(9))
    assert pauses[6:] == [40] * 6


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (429, "answered 429"),
        (500, "answered 500"),
        (403, "refuses.*403"),
        (404, "vanished from the server"),
        ("drop", "connection was dropped"),
        ("hang up", "connection was dropped"),
        ("short body", "reply was short"),
        ("narrower range", "was asked for the bytes"),
        ("later range", "was asked for the bytes"),
        ("ignore range", "ignores byte ranges"),
        ("login page", "ignores byte ranges"),
        ("stall", "silent for"),
    ],
)
def test_a_lasting_fault_is_reported_and_leaves_no_trace(
    server, sidecar, dense, monkeypatch, fault, message
):
    pool = lazy(f"{server.url}/volume")
    server.fail("channel_1", fault)
    with monkeypatch.context() as patch:
        patch.setattr(web, "TIMEOUT_SECONDS", 0.1 if fault == "stall" else 20)
        with pytest.raises(bp.BrickpoolError, match=message):
            pool.preview("max")
    server.faults.clear()
    assert_array_equal(pool.read().cpu(), dense)


@pytest.mark.parametrize("change", ["rewritten", "cut short", "cut to nothing"])
def test_a_file_that_changes_under_us_is_an_error(server, sidecar, change):
    pool, channel = lazy(f"{server.url}/volume"), sidecar / "channel_0.u8"
    size = {"rewritten": channel.stat().st_size, "cut short": 9000, "cut to nothing": 0}[change]
    channel.write_bytes(bytes(size))
    with pytest.raises(bp.BrickpoolError, match=r"channel_0\.u8 changed on the server"):
        pool.read()


@pytest.mark.parametrize("stamps", ["new", "kept", "none"])
def test_the_cache_never_serves_an_older_version(server, tmp_path, dense, stamps):
    server.stamps = stamps != "none"
    for values in (dense, np.where(dense, 255 - dense // 2, 0).astype(np.uint8)):
        bp.pack(values, tmp_path / "a", brick=8, force=True)
        for file in (tmp_path / "a").iterdir() if stamps == "kept" else ():
            os.utime(file, (1e9, 1e9))
        assert_array_equal(bp.load(f"{server.url}/a").read().cpu(), values)
    assert disk_cache.holdings()


def test_nothing_is_cached_where_no_version_can_be_told(server, sidecar, dense):
    server.stamps = False
    pool = lazy(f"{server.url}/volume")
    assert_array_equal(pool.read(np.s_[:8]).cpu(), dense[:, :8])
    assert not disk_cache.holdings()
    reference.edit_meta(sidecar, created="later")
    with pytest.raises(bp.BrickpoolError, match="changed"):
        pool.read()


def test_a_range_that_is_the_whole_file_may_come_as_the_whole_file(server, sidecar, dense):
    server.fail("", "whole with 200")
    assert_array_equal(bp.load(f"{server.url}/volume").read().cpu(), dense)


@pytest.mark.parametrize("fault", ["stall", 503])
@pytest.mark.parametrize("files", ["meta", "u8"])
def test_cancel_does_not_wait_for_the_server(server, sidecar, monkeypatch, fault, files):
    lazy(f"{server.url}/volume")
    monkeypatch.setattr(web, "FIRST_PAUSE_SECONDS", 1000)
    monkeypatch.setattr(web, "TIMEOUT_SECONDS", 1000)
    cancel = threading.Event()

    def interfere(*report):
        server.fail(files, fault)
        threading.Timer(0.1, cancel.set).start()

    if files == "meta":
        interfere()
    with pytest.raises(bp.Cancelled):
        bp.load(f"{server.url}/volume", cancel=cancel, progress=interfere)
    assert not server.gate.is_set()


def test_a_login_is_used_and_never_shown(server, sidecar, dense, brickpool):
    server.login = "reader:p@ss"
    with pytest.raises(bp.BrickpoolError, match=r"401.*USER:PASSWORD"):
        bp.load(f"{server.url}/volume")
    with pytest.raises(bp.BrickpoolError, match="does not accept that login"):
        bp.load(server.url.replace("//", "//reader:wrong@") + "/volume")
    url = server.url.replace("//", "//reader:p%40ss@") + "/volume?signature=p%40ss"
    assert_array_equal((pool := bp.load(url)).read().cpu(), dense)
    shown = [repr(pool), repr(user_place(url)), brickpool("info", url)[1], brickpool("cache")[1]]
    shown += [brickpool("fetch", url, "-o", "copy")[1], brickpool("info", url + "/x")[1]]
    shown += [(sidecar.parent / "copy/meta.json").read_text()]
    assert not [text for text in shown if "p%40ss" in text or "p@ss" in text]


@pytest.mark.parametrize(
    ("ending", "fault", "message"),
    [
        ("/nowhere", None, "nowhere does not exist"),
        ("/volume/channel_0.u8/x", None, "does not exist"),
        ("/empty", None, "holds no sidecar"),
        ("/volume", "login page", "HTML"),
        ("/volume", "ignore range", "ignores byte ranges"),
        ("/volume", 403, "does not let us see it"),
        ("/volume", 500, "answered 500"),
        (":x/volume", None, "names no host"),
    ],
)
def test_mistakes_in_opening(server, sidecar, ending, fault, message):
    (sidecar.parent / "empty").mkdir()
    server.fail("", fault)
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.load(server.url + ending)


def test_mistaken_schemes_are_named(server, sidecar, monkeypatch):
    bare = server.url.removeprefix("http://") + "/volume"
    for text in (bare, f"http:/{bare}"):
        with pytest.raises(bp.BrickpoolError, match="An address begins with"):
            bp.load(text)
    with pytest.raises(bp.BrickpoolError, match="does not speak TLS"):
        bp.load(f"https://{bare}")
    web._server.cache_clear()
    monkeypatch.setenv("SSL_CERT_FILE", "lost.pem")
    with pytest.raises(bp.BrickpoolError, match=r"SSL_CERT_FILE names lost\.pem"):
        bp.load(f"https://{bare}")


def test_a_cache_that_cannot_be_written_is_told_of_once(
    server, sidecar, dense, monkeypatch, caplog
):
    monkeypatch.setenv("BRICKPOOL_CACHE_DIR", str(sidecar / "meta.json"))
    assert_array_equal(bp.load(f"{server.url}/volume").read().cpu(), dense)
    assert caplog.text.count("Nothing is cached") == 1


def test_a_program_ends_quietly_while_it_reads_ahead_from_a_silent_server(server, sidecar):
    server.fail("u8", None, times=4)
    server.fail("u8", "stall")
    program = (
        "import sys, napari_brickpool as bp; from napari_brickpool.io.remote import web; "
        "web.TIMEOUT_SECONDS = 999; "
        "bp.load(sys.argv[1], memory=9000, paged=True, backend='torch')"
        ".storage.read_available(9, 1); input()"
    )
    command = [sys.executable, "-c", program, f"{server.url}/volume"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not server.held:
            server.gate.wait(0.01)
        assert (process.communicate(b"\n", 60)[1], process.returncode) == (b"", 0)


def test_a_server_that_is_not_there_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(web, "pause", pytest.fail)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(bp.BrickpoolError, match=r"Cannot reach .*no connection"):
            bp.load(f"http://127.0.0.1:{unused.getsockname()[1]}/a")


def test_a_served_folder_is_compared_with_its_own_source(server, tmp_path):
    values = np.ones((8, 8, 8), "u1")
    bp.pack(store := stores.write_array(tmp_path / "d/raw/a.zarr", values), tmp_path / "d/p")
    stores.write_array(store, values + 1, overwrite=True)
    with pytest.warns(UserWarning, match=f"{server.url}/d/raw/a.zarr now holds other values"):
        bp.load(f"{server.url}/d/p")


def test_a_remote_file_names_nothing_on_this_machine(server, tmp_path, tmp_path_factory, brickpool):
    unserved = tmp_path_factory.mktemp("unserved") / "a.zarr"
    bp.pack(stores.write_array(unserved, np.ones((8, 8, 8), "u1")), tmp_path / "p")
    assert "equal in full" in brickpool("verify", tmp_path / "p")[1]
    assert "out of reach" in brickpool("verify", f"{server.url}/p")[1]


def test_a_buckets_region_is_asked_for(server, sidecar, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    monkeypatch.setattr(address, "AWS", server.url + "/{region}")
    server.regions = "us-east-1", "eu-north-1"
    assert find_fields(f"{server.s3}/volume").fields
    regions = [path.split("/")[1] for path, _ in server.requests]
    assert regions == ["us-east-1"] + ["eu-north-1"] * (len(regions) - 1)


def test_listings_take_only_what_lies_one_step_down():
    links = ["?C=N", "../", "/d/a%20b/", "c.json", "http://other.test/d/e/", "f/g", "//h/d/i", "#"]
    page = "".join(f'<a href="{link}">' for link in links).encode()
    listing = of_index_page(page, "http://h/d/")
    assert listing.is_folder == {"a b": True, "c.json": False, "i": False}
    assert not listing.settles("meta.json")  # a page that someone wrote may leave files out
    assert (
        of_bucket_page(b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>")
        is None
    )


def test_the_cache_is_bounded_listed_and_cleared(server, tmp_path, brickpool, monkeypatch):
    monkeypatch.setenv("BRICKPOOL_CACHE_SIZE", "1MiB")
    dense = np.random.default_rng(0).integers(1, 256, (64, 96, 96), np.uint8)
    for name in "aba":
        bp.pack([dense], tmp_path / name, brick=16, force=True)
        assert_array_equal(bp.load(f"{server.url}/{name}").read()[0].cpu(), dense)
        assert disk_cache.location().stat().st_size <= 2**20
    listed = json.loads(brickpool("cache", "--json")[1])
    assert [each["address"][-1] for each in listed["sources"]] == ["a", "b"]
    assert listed["sources"][0]["nbytes"] >= dense.nbytes
    assert f"{server.url}/a" in brickpool("cache")[1]
    assert "takes 0 B of 1.0 MiB" in brickpool("cache", "--clear")[1]
    monkeypatch.setenv("BRICKPOOL_CACHE_SIZE", "lots")
    assert "BRICKPOOL_CACHE_SIZE: 'lots'" in brickpool("cache")[0]


def test_a_cache_that_another_process_cleared_starts_anew(server, sidecar, dense, caplog):
    pool = lazy(f"{server.url}/volume")
    pool.read(np.s_[:8])
    disk_cache.location().unlink()
    assert_array_equal(pool.read().cpu(), dense)
    assert sum(size for _, size in disk_cache.holdings()) > 0
    assert "Nothing is cached" not in caplog.text


@pytest.mark.parametrize("damage", ["zeroed bricks", "cut short", "garbage", "no folder", "off"])
def test_a_broken_cache_costs_only_time(server, sidecar, dense, monkeypatch, damage):
    bp.load(f"{server.url}/volume")
    disk_cache.disconnect()
    content = (path := disk_cache.location()).read_bytes()
    if damage == "zeroed bricks":
        for row in np.fromfile(sidecar / "channel_0.u8", np.uint8).reshape(-1, 512)[1:]:
            content = content.replace(row.tobytes(), bytes(512))
        path.write_bytes(content)
    elif damage == "cut short":
        os.truncate(path, len(content) // 2)
    elif damage == "garbage":
        path.write_bytes(b"x" * 9999)
    elif damage == "no folder":
        monkeypatch.setenv("BRICKPOOL_CACHE_DIR", str(sidecar / "meta.json"))
    else:
        monkeypatch.setenv("BRICKPOOL_CACHE_SIZE", "0")
    server.requests.clear()
    assert_array_equal(bp.load(f"{server.url}/volume").read().cpu(), dense)
    assert sum(server.sent("channel_0")) > 10_000


def test_a_chunk_rewritten_within_a_second_is_not_served_from_the_cache(server, tmp_path):
    server.ageing, server.tags = 0, False
    store = stores.write_array(tmp_path / "a.zarr", np.ones((8, 8, 8), np.uint8), compressors=None)
    os.utime(store / ".zarray", (1e9, 1e9))
    bp.load(store, device="cpu").read()  # compiles, so that the rest is quick
    time.sleep(1.05 - time.time() % 1)
    for value in (10, 99):
        (store / "0/0/0").write_bytes(bytes([value]) * 8**3)
        pool = bp.load(f"{server.url}/a.zarr", device="cpu")
        assert pool.read().unique().tolist() == [value]
