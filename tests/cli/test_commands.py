import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tifffile

import reference
import stores


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("preview s --stat mean -o out.npy", "roi slices offset cells where memory scheduler"),
        ("pack a.npy -o out", "brick roi mask window level name scheduler"),
        ("verify s", "source mask"),
        ("demo", "screenshot"),
    ],
)
def test_an_option_from_an_unset_variable_is_refused(brickpool, tmp_path, command, options):
    np.save("a.npy", np.ones((8, 8, 8), np.uint8))
    assert brickpool("pack", "a.npy", "-o", "s")[0] == 0
    for option in options.split():
        message, _ = brickpool(*command.split(), f"--{option}", "")
        assert str(message).startswith("Error: "), option
    assert not list(tmp_path.glob("out*"))


def test_info_counts_only_chunks_that_can_be_listed(brickpool, tmp_path, server):
    values = np.zeros((16, 16, 16), np.uint8)
    values[9, 0, 0] = 1
    stores.write_array(tmp_path / "a.zarr", values, chunks=(8, 8, 8))
    for root, words, known in (
        (server.s3, "1 of 8 stored", [1, [[8, 16], [0, 8], [0, 8]], [[8, 16]]]),
        (server.url, "up to 8 (the chunks cannot be listed)", [None] * 3),
    ):
        assert words in brickpool("info", f"{root}/a.zarr")[1]
        (facts,) = json.loads(brickpool("info", f"{root}/a.zarr", "--json")[1])["fields"]
        assert [facts[key] for key in ("stored_bricks", "data_bounds", "z_ranges")] == known


def test_info(brickpool, tmp_path, dense):
    dense[:, :8] = 0
    path = reference.write_sidecar(tmp_path / "[bold]巻物", dense, (8, 8, 8), names=["nx", "ny"])
    stored = np.count_nonzero(np.load(path / "table.npy"))
    code, text = brickpool("info", path)
    assert code == 0
    assert "normals ([bold]巻物)" in text
    assert f"{stored} of 60 stored" in text
    (facts,) = json.loads(brickpool("info", tmp_path, "--json")[1])["fields"]
    assert (facts["kind"], facts["shape"]) == ("normals", [37, 21, 30])
    assert (facts["stored_bricks"], facts["data_bounds"][0]) == (stored, [8, 37])


def test_info_fails_if_any_sidecar_does(brickpool, sidecar, tmp_path):
    (tmp_path / "half.respool_g4").mkdir()
    code, text = brickpool("info", tmp_path)
    assert "half.respool_g4 has no meta.json" in code
    assert str(sidecar) in text


@pytest.mark.parametrize("stat", reference.STATISTICS)
@pytest.mark.parametrize(("out", "read"), [("a.npy", np.load), ("new/a.TIF", tifffile.imread)])
def test_raw_previews(brickpool, sidecar, dense, stat, out, read):
    options = ["--stat", stat, "--axis", "y", "--roi", "3:30, :, 5:", "--raw", "--memory", "1MiB"]
    assert brickpool("preview", sidecar, *options, "-o", out)[0] == 0
    expected = reference.statistic(stat, dense[:, 3:30, :, 5:], 1)
    np.testing.assert_allclose(read(out), expected, rtol=1e-6)


def test_decoded_previews_of_normals(brickpool, sidecar, dense):
    options = [sidecar, "--kind", "normals", "--stat"]
    assert "degrees" in brickpool("preview", *options, "stdev", "-o", "a.npy")[1]
    np.testing.assert_allclose(np.load("a.npy"), reference.mean_axis(dense, 0)[1], atol=0.1)
    assert "stored bytes" in brickpool("preview", *options, "max", "-o", "a.npy")[1]


@pytest.mark.parametrize(("stat", "copies"), [("mean", 1), ("stdev", 1), ("sum", 2)])
def test_no_data_is_marked_in_a_png(brickpool, sidecar, dense, stat, copies):
    options = ["--kind", "normals", "--stat", stat, "--roi", "0:3"]
    assert brickpool("preview", sidecar, *options, "-o", "a.png")[0] == 0
    panels = reference.png_panels("a.png", dense.shape[2:])
    expected = [255 * dense[:, :3].any(axis=(0, 1))] * copies
    np.testing.assert_array_equal([panel[..., 3] for panel in panels], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stat median", "no statistic 'median'"),
        ("--axis w", "no axis 'w'"),
        ("--roi 9:3,:,:", "9:3 is reversed"),
        ("--roi 0:99", "Stay within z 0:37"),
        ("--roi 0:8", "no stored brick in z 0:8.*within z 8:37"),
        ("--memory 1KiB", "even paged"),
        ("--field ink", "no field 'ink', only: late"),
        ("--device tpu", "no device 'tpu'"),
        ("-o a.jpg", ".tif or .npy or .png or .npz"),
        ("-o late/table.npy", "is inside, the source"),
        ("-o late/meta.json/a.npy", "is inside, the source"),
    ],
)
def test_mistakes_end_in_one_message(brickpool, tmp_path, dense, options, message):
    dense[:, :8] = 0
    path = reference.write_sidecar(tmp_path / "late", dense, (8, 8, 8))
    before = sorted(tmp_path.rglob("*"))
    code, _ = brickpool("preview", path, "--stat", "max", "-o", "a.npy", *options.split())
    assert re.match(f"Error: .*{message}", code)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("damaged", "message"), [(True, "is truncated"), (False, "no display")])
def test_view_fails_in_the_terminal_without_a_traceback(sidecar, damaged, message):
    if damaged:
        os.truncate(sidecar / "channel_0.u8", 5)
    command = [sys.executable, "-m", "napari_brickpool", "view", sidecar]
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    ended = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert ended.returncode == 1
    assert message in ended.stderr
    assert len(ended.stderr.splitlines()) == 1


def test_view_checks_the_region_before_it_opens_a_window(brickpool, sidecar):
    assert "9:3 is reversed" in brickpool("view", sidecar, "--roi", "9:3")[0]


@pytest.mark.parametrize("command", ["info", "view"])
def test_fields_that_cannot_be_aligned(brickpool, sidecar, dense, command):
    reference.write_sidecar(sidecar.parent / "crop", dense[:, :25], (8, 8, 8))
    assert "no whole ratio apart" in brickpool(command, sidecar.parent)[0]


def test_pack_takes_its_options_as_typed(brickpool, tmp_path, dense):
    for channel in range(2):
        np.save(tmp_path / f"{channel}.npy", dense[channel] * np.uint16(2))
    options = [
        "--window=2:510",
        "--brick",
        "8,4,4",
        "--roi",
        "5:30,:,:",
        "--name",
        "a",
        "--name",
        "b",
    ]
    code, text = brickpool("pack", "0.npy", "1.npy", "-o", "out", *options)
    assert (code, "37 x 21 x 30 voxels" in text) == (0, True)
    dense[:, :5] = dense[:, 30:] = 0
    np.testing.assert_array_equal(reference.read_sidecar(tmp_path / "out"), dense)
    assert "--force" in brickpool("pack", "0.npy", "1.npy", "-o", "out", *options)[0]
    assert brickpool("pack", "0.npy", "1.npy", "-o", "out", "--force", *options)[0] == 0
    assert "packed  z 5:30, y 0:21, x 0:30 only" in brickpool("info", "out")[1]


def test_info_gives_bands_units_and_the_memory_of_a_region(brickpool, tmp_path):
    data = stores.fields()
    data.distance[:, 16:32] = 0
    data = stores.write_dataset(tmp_path / "scroll", data=data)
    assert brickpool("pack", data.root, "--brick", 8)[0] == 0
    fields = json.loads(brickpool("info", data.root, "--json", "--fit-z", "33:63")[1])["fields"]
    assert [field["z_ranges"] for field in fields] == [[[8, 24]]] * 2 + [[[0, 16], [32, 47]]]
    assert [field["roi"][0] for field in fields] == [[8, 16], [8, 16], [16, 32]]
    table = np.load(data.paths[0] / "table.npy")
    assert fields[0]["roi_nbytes"] == (np.count_nonzero(table[1]) + 1) * 2 * 8**3 + table.nbytes
    text = brickpool("info", data.paths[2])[1]
    assert "fit z   0:32, 64:94" in text
    assert "voxel   19.2 µm (9.6 µm x 2, from spiral-scroll.json)" in text


def test_fit_voxels_are_never_guessed(brickpool, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    brickpool("pack", data.root)
    command = ["preview", data.paths[1], "--stat", "sum", "--raw", "-o", "a.npy", "--fit-z"]
    assert brickpool(*command, "41:79")[0] == 0
    np.testing.assert_array_equal(np.load("a.npy"), data.gradient[:, 10:20].sum(1))
    assert "given twice" in brickpool(*command, "41:79", "--roi", "3:9")[0]
    assert "outside" in brickpool(*command, "41:99")[0]
    command[1] = reference.write_sidecar(tmp_path / "grad_mag_g4", data.gradient, (8, 8, 8))
    assert "No spiral-scroll.json gives the lasagna_scale" in brickpool(*command, "41:79")[0]


def test_several_corrected_statistics_over_some_slices(brickpool, tmp_path, dense):
    rng = np.random.default_rng(0)
    for name, channel in (("a", 0), ("mask", 1)):
        reference.write_sidecar(tmp_path / name, dense[channel, None], (8, 8, 8))
    np.save("maps.npy", maps := rng.normal(size=(2, 21, 30)).astype(np.float32))
    np.savetxt("cells.txt", cells := rng.integers(2, size=37))
    picks = [3, 7, *range(20, 31)]
    options = [
        "--offset",
        "maps.npy",
        "--cells",
        "cells.txt",
        "--mu",
        "1e-3",
        "--where",
        "mask",
        "--scale",
        "2",
        "--unit",
        "u",
    ]
    typed = "--stat", "MIN, brightest,radiograph", "--slices", "3, 7, 20-30"
    code, said = brickpool("preview", "a", *typed, *options, "-o", "out.tif")
    assert code == 0
    values = np.where(dense.all(0), 2.0 * dense[:1] - maps[cells], np.nan)[:, picks]
    assert f"the brightest is z = {picks[reference.brightest(values, 0)]}" in said
    for name in ("min", "brightest", "radiograph"):
        expected = reference.of_values(name, values, 0, 1e-3)[0]
        np.testing.assert_allclose(tifffile.imread(f"out_{name}.tif"), expected, rtol=3e-6)
