"""`brickpool fetch`: a valid sidecar of a band, also after any interruption."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.io.remote import disk_cache

import reference
import stores
from reference import read_sidecar


@pytest.fixture
def tall(tmp_path):
    """Sixty blocks, each one request."""
    dense = np.random.default_rng(0).integers(1, 256, (1, 960, 16, 32), np.uint8)
    bp.pack(dense, tmp_path / "tall", brick=16)
    return dense


def interrupt(server, brickpool, *arguments, files="u8"):
    server.fail(files, None, times=44)
    server.fail(files, 403)
    assert "403" in brickpool("fetch", f"{server.url}/tall", "-o", "band", *arguments)[0]
    server.faults.clear()
    server.requests.clear()


def test_a_band_is_a_valid_sidecar(server, sidecar, dense, brickpool, tmp_path):
    reference.edit_meta(sidecar, ct_mask={"path": "ct.zarr", "group": "4", "ratio": [1, 1, 1]})
    code, said = brickpool("fetch", f"{server.url}/volume", "--roi", "9:30,:,3:", "-o", "band")
    expected = np.zeros_like(dense)
    expected[:, 9:30, :, 3:] = dense[:, 9:30, :, 3:]
    assert (code, "z 9:30, y 0:21, x 3:30 only" in said) == (0, True)
    assert_array_equal(read_sidecar(tmp_path / "band"), expected)
    bricks = np.count_nonzero(np.load(sidecar / "table.npy")[1:4])
    assert sum(server.sent("u8")) <= 1.1 * (bricks + 1) * 1024
    assert brickpool("verify", "band")[0] == 0
    assert json.loads((tmp_path / "band/meta.json").read_text())["ct_mask"]["path"] == "ct.zarr"
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".band")]
    assert not disk_cache.holdings()
    with pytest.warns(UserWarning, match="packed over z 9:30"):
        bp.load(tmp_path / "band", roi=np.s_[:20])


@pytest.mark.parametrize("is_packed", [True, False])
def test_a_dataset_keeps_its_names_kinds_and_units(server, tmp_path, brickpool, is_packed):
    data = stores.write_dataset(tmp_path / "scroll")
    if is_packed:
        bp.pack(data.root, brick=8)
    command = "fetch", f"{server.url}/scroll", "--fit-z", "40:80", "-o", "band"
    assert "Left out, unless named with --field: signed distance" in brickpool(*command)[1]
    assert brickpool(*command)[1].count("already fetched") == 2
    assert brickpool(*command, "--field", "surf_sdt")[0] == 0
    arrays, bands = (data.pairs, data.gradient, data.distance), [(10, 20), (10, 20), (20, 40)]
    for path, values, (low, high) in zip(data.paths, arrays, bands, strict=True):
        copy = read_sidecar(tmp_path / "band" / path.name)
        assert_array_equal(copy[:, low:high], values[:, low:high])
        assert not copy[:, :low].any()
    ours, theirs = (bp.Field(bp.load(at, field="grad_mag")) for at in ("band", data.root))
    assert (ours.unit, ours.voxel_size_um) == (theirs.unit, theirs.voxel_size_um)
    assert "stored" not in ours.unit
    assert "already exists" in brickpool(*command[:2], "-o", "band")[0]


@pytest.mark.parametrize(
    "loss", [None, "bricks cut short", "bricks zeroed", "journal cut short", "journal zeroed"]
)
def test_a_fetch_resumes(server, tall, brickpool, tmp_path, loss):
    interrupt(server, brickpool)
    assert "is unfinished" in brickpool("info", "band")[0]
    if loss:
        file = tmp_path / ".band.partial" / ("channel_0.u8" if "bricks" in loss else "journal")
        size = file.stat().st_size
        os.truncate(file, size - size // 3 + 1)
        os.truncate(file, size if "zeroed" in loss else file.stat().st_size)
    assert brickpool("fetch", f"{server.url}/tall", "-o", "band")[0] == 0
    assert_array_equal(read_sidecar(tmp_path / "band"), tall)
    assert sum(server.sent("u8")) < 0.9 * tall.nbytes
    assert brickpool("verify", "band")[0] == 0


@pytest.mark.parametrize("end", ["SIGKILL", "SIGINT"])
def test_a_killed_fetch_resumes(server, tall, brickpool, tmp_path, end):
    server.fail("u8", None, times=44)
    server.fail("u8", "stall")
    arguments = "fetch", f"{server.url}/tall", "-o", tmp_path / "band"
    bricks = tmp_path / ".band.partial/channel_0.u8"
    program = (  # only the signal can end it
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from napari_brickpool.io.remote import web; web.TIMEOUT_SECONDS = 999; "
        "from napari_brickpool.cli.app import main; main()"
    )
    with subprocess.Popen([sys.executable, "-c", program, *arguments]) as process:
        while process.poll() is None and not (bricks.exists() and bricks.stat().st_size > 9e4):
            time.sleep(0.01)
        process.send_signal(getattr(signal, end))
        assert process.wait(60)
    server.faults.clear()
    server.requests.clear()
    assert brickpool(*arguments)[0] == 0
    assert_array_equal(read_sidecar(tmp_path / "band"), tall)
    assert sum(server.sent("u8")) < 0.9 * tall.nbytes


@pytest.mark.parametrize("change", ["source", "region"])
def test_another_fetch_starts_afresh(server, tall, brickpool, tmp_path, change):
    interrupt(server, brickpool, "--roi", ":,:," + ("3:" if change == "region" else ":"))
    if change == "source":
        bp.pack(tall := tall[:, ::-1], tmp_path / "tall", brick=16, force=True)
    assert brickpool("fetch", f"{server.url}/tall", "-o", "band")[0] == 0
    assert_array_equal(read_sidecar(tmp_path / "band"), tall)


@pytest.mark.parametrize("has_stamps", [True, False])
@pytest.mark.parametrize("form", ["our sidecar", "another's sidecar", "Zarr"])
def test_a_replaced_source_is_never_resumed(server, tall, brickpool, tmp_path, form, has_stamps):
    def publish(dense):
        shutil.rmtree(source := tmp_path / "tall")
        if form == "our sidecar":
            bp.pack(dense, source, brick=16)
        elif form == "Zarr":
            stores.write_array(source, dense[0], (16, 16, 16))
        else:
            reference.write_sidecar(source, dense, (16, 16, 32))

    server.stamps = has_stamps
    publish(tall)
    interrupt(server, brickpool, files=r"u8|\d/\d$")
    publish(newer := tall[:, ::-1])
    assert brickpool("fetch", f"{server.url}/tall", "-o", "band")[0] == 0
    assert_array_equal(read_sidecar(tmp_path / "band"), newer)
    publish(tall)
    assert "already exists" in brickpool("fetch", f"{server.url}/tall", "-o", "band")[0]


def test_fetch_and_verify_see_the_server_and_not_the_cache(server, tall, brickpool, tmp_path):
    url, file = f"{server.url}/tall", tmp_path / "tall/channel_0.u8"
    sound, status = file.read_bytes(), file.stat()

    def serve(content):
        file.write_bytes(content)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    bp.load(url)
    for served in (sound[:-1] + b"\0", sound):
        serve(served)
        assert (brickpool("verify", url)[0] == 0) == (served == sound)
        assert (brickpool("fetch", url, "-o", "band")[0] == 0) == (served == sound)


def test_verify_contacts_a_recorded_address_only_if_asked(server, sidecar, brickpool):
    brickpool("fetch", url := f"{server.url}/volume", "-o", "far/band")
    server.requests.clear()
    assert "contacted only if you give it" in brickpool("verify", "far/band")[1]
    assert not server.requests
    assert "equal in full" in brickpool("verify", "far/band", "--source", url)[1]


def test_a_damaged_source_is_not_copied(server, tall, brickpool, tmp_path):
    reference.blank_last_bricks(tmp_path / "tall", 1, channels=[0])
    assert "changed since it was packed" in brickpool("fetch", f"{server.url}/tall", "-o", "a")[0]
    assert not (tmp_path / "a").exists()


def test_nothing_is_written_to_a_server(server, sidecar, brickpool):
    assert "cannot be written" in brickpool("fetch", sidecar, "-o", f"{server.url}/a")[0]
    assert not server.requests


def rewrite(store, chunks, values):
    """As an upload that keeps the header, and gives the chunks times in the past."""
    newer = stores.write_array(store.with_name("newer"), values, (16, 16, 16), overwrite=True)
    for chunk in newer.glob(chunks):
        os.utime(chunk, (1e9, 1e9))
        chunk.replace(store / chunk.relative_to(newer))


@pytest.mark.parametrize("scheme", ["url", "s3"])
def test_a_resumed_fetch_keeps_only_chunks_that_are_current(server, brickpool, tmp_path, scheme):
    dense = np.random.default_rng(0).integers(1, 256, (1280, 16, 16), np.uint8)
    store = stores.write_array(tmp_path / "a.zarr", dense, (16, 16, 16))
    command = "fetch", f"{getattr(server, scheme)}/a.zarr", "-o", "copy"
    server.fail("/79/0/0", 403)
    assert "403" in brickpool(*command)[0]
    server.faults.clear()
    server.requests.clear()
    dense[64:80] //= 2
    rewrite(store, "4/*/*", dense)
    assert brickpool(*command)[0] == 0
    assert_array_equal(read_sidecar(tmp_path / "copy")[0], dense)
    assert set(server.sent("/[0-3]/0/0")) == {1}
    assert "already fetched" in brickpool(*command)[1]
    rewrite(store, "7/*/*", dense[::-1])
    assert "another version of the source. Fetch it again with --force" in brickpool(*command)[0]


@pytest.mark.parametrize("times", [1, 2])
def test_a_passing_404_is_no_absent_chunk(server, brickpool, tmp_path, times):
    dense = np.random.default_rng(0).integers(1, 256, (128, 16, 16), np.uint8)
    stores.write_array(tmp_path / "a.zarr", dense, (16, 16, 16))
    command = "fetch", f"{server.url}/a.zarr", "-o", "copy"
    server.fail("/5/0/0", 404, times)
    if times == 2:
        assert "5/0/0 does not exist, and now it does" in brickpool(*command)[0]
        assert not (tmp_path / "copy").exists()
    assert brickpool(*command)[0] == 0
    assert_array_equal(read_sidecar(tmp_path / "copy")[0], dense)


def test_only_a_sound_copy_is_already_fetched(server, tall, brickpool, tmp_path):
    command = "fetch", f"{server.url}/tall", "-o", "band"
    brickpool(*command)
    reference.blank_last_bricks(tmp_path / "band", 1, channels=[0])
    assert "was fetched, but is not sound" in brickpool(*command)[0]
    assert brickpool(*command, "--force")[0] == 0
    assert_array_equal(read_sidecar(tmp_path / "band"), tall)
