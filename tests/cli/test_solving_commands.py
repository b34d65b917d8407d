"""The solvers' commands give what their functions give, and protect what they read."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp

from scans import touching_sheets


@pytest.fixture
def scan(tmp_path):
    """A scan of rings, with no units."""
    _, y, x = np.indices((40, 110, 120))
    rings = 120 + 60 * np.cos(np.hypot(1.2 * (y - 52), x - 61) * 2 * np.pi / 10)
    np.save(tmp_path / "scan.npy", rings.astype(np.uint8))
    return bp.Field(bp.load(tmp_path / "scan.npy"))


def test_from_a_bare_scan_to_a_patch(brickpool, scan, tmp_path):
    assert brickpool("normals", "scan.npy", "-o", "n", "--coherence", "c", "--rho", 2)[0] == 0
    normals, own = bp.Field(bp.load("n")), bp.estimate_normals(scan, rho=2)
    assert_array_equal(normals.pool.read().cpu(), own.pool.read().cpu())
    assert_allclose(bp.Field(bp.load("c")).read().cpu(), own.coherence.read().cpu())

    status, printed = brickpool("umbilicus", "n", "-o", "axis.json")
    assert (status, "confidence" in printed, "pool voxels" in printed) == (0, True, True)
    axis = bp.read_umbilicus("axis.json", normals, frame="pool")
    assert np.abs(axis[:, 1:] - (52, 61)).max() < 0.5

    points = "--point", "91, 52, 20", "--point", "x=85 y=67 z=24"
    assert brickpool("trace", "n", *points, "--size", 56, "--scan", "scan.npy", "-o", "p")[0] == 0
    expected = bp.trace_sheet(own, (20, 52, 91), size=56, corrections=[(24, 67, 85)])
    assert_allclose(bp.read_surfaces("p", normals, frame="pool")["p"], expected, atol=1e-3)

    assert (
        brickpool("unroll", "scan.npy", "axis.json", "--radius", 30, "--rounded", "-o", "u.npy")[0]
        == 0
    )
    assert_allclose(
        np.load("u.npy"), bp.unroll(scan, axis, radius=30, rounded=True).cpu(), atol=0.1
    )


def test_the_normals_of_a_region_are_those_of_the_whole(brickpool, scan):
    roi = "10:20,30:60,50:99"
    assert brickpool("normals", "scan.npy", "-o", "n", "--roi", roi)[0] == 0
    whole = bp.estimate_normals(scan)
    assert_array_equal(bp.load("n").read(roi).cpu(), whole.pool.read(roi).cpu())


def test_trace_says_when_sheets_touch_at_the_click(brickpool):
    np.save("touch.npy", touching_sheets((90, 40, 90)).astype(np.float32))
    assert brickpool("normals", "touch.npy", "-o", "n")[0] == 0
    for y, is_said in ((20.8, True), (16, False)):
        options = "--point", f"45,{y},45", "--size", 80, "--scan", "touch.npy", "-o", f"p{y}"
        status, printed = brickpool("trace", "n", *options)
        assert (status, "Two sheets touch" in printed) == (0, is_said)
    options = "--point", "45,20.8,45", "--point", "80,14,45", "--scan", "touch.npy", "-o", "both"
    assert "with 1 correction.\n" in brickpool("trace", "n", *options)[1]


def test_positions_count_fit_voxels_where_those_are_known(brickpool):
    folder = bp.demo_folder()
    assert brickpool("trace", folder, "--point", "1536,1200,384", "--size", 16, "-o", "p")[0] == 0
    assert tifffile.imread("p/x.tif")[2, 2] == pytest.approx(1536)


@pytest.mark.parametrize("is_whole", [False, True])
def test_label(brickpool, scan, is_whole):
    seeds, roi = np.zeros(scan.pool.shape, np.uint16), np.s_[5:15, 40:70, 60:100]
    seeds[10, 52, 71], seeds[10, 52, 91] = 3, 300
    tifffile.imwrite("seeds.tif", seeds if is_whole else seeds[roi])
    options = "--roi", "5:15,40:70,60:100", "-o", "labels.tif", "--probabilities", "p.npy"
    assert brickpool("label", "scan.npy", "seeds.tif", *options)[0] == 0
    labels, shares = bp.random_walker(scan, seeds[roi], roi=roi, with_probabilities=True)
    assert_array_equal(tifffile.imread("labels.tif"), labels)
    assert_allclose(np.load("p.npy"), shares, atol=1e-5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("normals scan.npy -o scan.npy --force", "never written to"),
        ("normals scan.npy -o a --coherence ./a", "a sidecar each"),
        ("normals scan.npy -o a --sigma 0", "sigma is 0"),
        ("umbilicus scan.npy -o a.json", "normals"),
        ("label scan.npy seeds.npy -o seeds.npy --force", "never written to"),
        ("label scan.npy seeds.npy -o a.png", "End it in .tif or .npy"),
        ("label scan.npy seeds.npy -o a.tif", "shape of the region"),
        ("unroll scan.npy axis.json -o a.png", "Give --z"),
    ],
)
def test_refusals_write_nothing(brickpool, scan, tmp_path, line, words):
    np.save("seeds.npy", np.ones((3, 4, 5), np.uint8))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert words in brickpool(*line.split())[0]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
