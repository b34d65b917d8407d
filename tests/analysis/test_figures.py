"""A figure's bars, rings and crosshair lie where the data says, and nothing in it overlaps."""

import json
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import napari_brickpool as bp
from napari_brickpool.analysis import figure, figure_layout, figure_text, saving
from napari_brickpool.analysis.targets import Target
from napari_brickpool.model.results import Contrast, Picture

import stores

RECORD = {"source": "/home/me/run", "kind": "scalar", "unit": "m"}


def read(path):
    """The page as RGB, and the first picture's place in it."""
    with Image.open(path) as image:
        (y, x), (rows, columns) = map(
            json.loads(image.text["brickpool"])["panels"][0].get, ("corner", "shape")
        )
        return np.array(image)[..., :3].astype(int), np.s_[y : y + rows, x : x + columns]


def solid_bars(page):
    """The height and width of each solid black bar."""
    solid = ndimage.binary_opening((page == 0).all(-1), np.ones((3, 3)))
    shapes = [solid[box].shape for box in ndimage.find_objects(ndimage.label(solid)[0])]
    return [shape for shape in shapes if max(shape) > 16]


def field_of(tmp_path, shape=(6, 120, 300), name="a.zarr", **size):
    values = np.random.default_rng(0).integers(100, 200, shape).astype("u1")
    if not size:
        return bp.Field(bp.load(values))
    store = stores.write_ome(tmp_path / name, {"0": values}, unit="micrometer", **size)
    return bp.Field(bp.load(store))


def saved(tmp_path, pixels, limits=(0, 1), **record):
    picture = Picture("mean", pixels, "viridis", Contrast(limits, limits), RECORD | record)
    saving.save_png(Target(tmp_path / "a.png"), [picture], picture.record)
    return read(tmp_path / "a.png")


@pytest.fixture
def lines(monkeypatch):
    """Each line of text that is set."""
    found, draw = [], figure_text._line
    monkeypatch.setattr(
        figure_text, "_line", lambda words, *rest: found.append(words) or draw(words, *rest)
    )
    return found


@pytest.mark.parametrize(
    ("size", "bars", "labels"),
    [
        ({}, [(3, 100)], ["100 voxels"]),
        ({"size": [9, 4, 4]}, [(3, 50)], ["200 µm"]),
        ({"size": [9, 25, 25]}, [(3, 80)], ["2 mm"]),
        ({"size": [9, 5, 2]}, [(3, 100), (40, 3)], ["200 µm across", "200 µm down"]),
    ],
)
def test_a_scale_bar_is_as_long_as_it_says(tmp_path, lines, size, bars, labels):
    page, place = read(bp.export(field_of(tmp_path, **size), tmp_path / "a.png", "max")[0])
    assert solid_bars(page[place[0].stop + 1 :, : place[1].stop]) == bars
    assert {*labels, "along z 0:6", "y 0:120 down, x 0:300 across"} <= set(lines)


@pytest.mark.parametrize(
    ("label", "size", "bars"),
    [
        ("across, voxels", {}, [(3, 100)]),
        ("across, voxels", {"pixel_size_um": [8, 8]}, [(3, 62)]),
        ("angle, degrees", {}, []),
    ],
)
def test_a_section_has_a_scale_bar_if_it_is_to_scale(tmp_path, label, size, bars):
    axis = {"label": label, "first": 0, "step": 0.5, "pixels": 300}
    pixels = np.zeros((300, 300), "f4")
    page, _ = saved(tmp_path, pixels, section="plane", rows=axis, columns=axis, **size)
    assert solid_bars(page) == bars


def test_each_tick_lies_at_the_colour_of_its_value(tmp_path, lines):
    page, (rows, columns) = saved(tmp_path, np.zeros((300, 300), "f4"), (0.0031, 0.0262))
    right = page[rows, columns.stop + 1 :]
    last = np.flatnonzero(np.ptp(right[150], axis=-1) > 30)[-1]
    ticks, values = np.flatnonzero(right[:, last + 3].sum(-1) == 0), np.arange(25, 0, -5) / 1000
    expected = matplotlib.colormaps["viridis"]((values - 0.0031) / 0.0231)[:, :3]
    assert_allclose(right[ticks, last], 255 * expected, atol=4)
    assert {*map(str, values), "m", "run"} <= set(lines)


def test_pixels_that_one_run_lacks_have_its_colour_and_a_key(tmp_path, lines):
    pixels = np.zeros((4, 5), "f4")
    saved(tmp_path, pixels)
    assert not {"only in a", "only in b", "no data"} & set(lines)
    pixels.view("u4")[1, 1:4] = 0x7FC00001, 0x7FC00002, 0x7FC00000
    page, place = saved(tmp_path, pixels)
    assert page[place][1, 1:4].tolist() == [[255, 160, 0], [0, 190, 255], [96, 104, 124]]
    assert {"only in a", "only in b", "no data"} <= set(lines)


def changes(tmp_path, field, statistic, options, **notes):
    """Which pixels of the picture the notes change."""
    (before, old), (after, new) = (
        read(bp.export(field, tmp_path / "a.png", statistic, **options, **more)[0])
        for more in ({}, notes)
    )
    return (before[old] != after[new]).any(-1)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("statistic", "stop"), [("slice", 21), ("max", 24)])
def test_rings_lie_around_the_marks_in_view(tmp_path, axis, statistic, stop):
    depths = 19.5, stop - 0.5, 19.4, stop - 0.4, np.nan, 20
    places = [(20, 30.3), (44.8, 60), (20, 60), (45, 25), (60, 45), (3, 45)]
    roi = [slice(5, 70), slice(10, 80)]
    roi.insert(axis, slice(20, stop))
    field, options = field_of(tmp_path, (80, 80, 80)), {"axis": axis, "roi": tuple(roi)}
    changed = changes(
        tmp_path, field, statistic, options, marks=np.insert(places, axis, depths, axis=1)
    )
    rings, count = ndimage.label(changed)
    centres = ndimage.center_of_mass(changed, rings, range(1, count + 1))
    assert_allclose(centres, [(15, 20), (40, 50)], atol=0.2)
    assert not changed[[15, 40], [20, 50]].any()


def test_a_crosshair_leaves_its_voxel_visible(tmp_path, lines):
    options = {"roi": np.s_[2, 10:, 20:]}
    changed = changes(tmp_path, field_of(tmp_path), "slice", options, position=(2, 50, 90))
    assert_allclose(ndimage.center_of_mass(changed), (40, 70), atol=0.1)
    assert (ndimage.label(changed)[1], changed[37:44, 67:74].any()) == (4, False)
    assert "x, y, z = 90, 50, 2 pool voxels" in lines
    assert not changes(tmp_path, field_of(tmp_path), "slice", options, position=(2, 5, 90)).any()
    assert "The position lies outside this picture." in lines


def test_a_label_is_the_note_or_else_the_winding(tmp_path, lines):
    marks = {
        "zyx": [(0, 60, 30), (0, 60, 130), (0, 60, 230)],
        "winding": [7.0, 8.5, np.nan],
        "note": ["$5 µm$ at 30°", None, ""],
    }
    bp.export(field_of(tmp_path), tmp_path / "a.png", "max", marks=marks)
    assert {"$5 µm$ at 30°", "8.5"} <= set(lines)
    assert not {"7", "nan", "None"} & set(lines)


def test_letters_are_drawn_or_spelt_and_never_lost(lines):
    drawn = {figure_text.text(c, 14).drawn().tobytes() for c in "µ°üЖ巻物"}
    figure_text.text("a\0\udcff한", 14)
    assert (len(drawn), lines) == (6, [*"µ°üЖ巻物", r"a\x00\udcff\ud55c"])


@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 40, 56), (3, 2, 900), (3, 500, 3), (3, 300, 300)])
@pytest.mark.parametrize("statistic", ["max", ["max", "min", "mean", "stdev", "count"]])
def test_no_text_is_clipped_or_covered(tmp_path, monkeypatch, lines, shape, statistic):
    texts, pages, draw, drawn = {}, [], figure_text._line, figure_layout.Block.drawn

    def line(*arguments):
        image = (block := draw(*arguments)).parts[0].image
        texts[id(image)] = image
        return block

    monkeypatch.setattr(figure_text, "_line", line)
    monkeypatch.setattr(figure.Block, "drawn", lambda self: pages.append(self) or drawn(self))
    field = field_of(tmp_path, shape, name := "Größe" + "W" * 90 + ".zarr", size=[1, 2, 3])
    zyx = np.random.default_rng(0).uniform(-0.5, np.subtract(shape, 0.5), (30, 3))
    marks = {"zyx": zyx, "note": [f"{n} " + "long " * n for n in range(30)]}
    bp.export(field, tmp_path / "a.png", statistic, marks=marks, position=(1, 0, 0))
    page, boxes = pages[-1], []
    for x, y, image in page.parts:
        assert 0 <= x <= page.width - image.width
        assert 0 <= y <= page.height - image.height
        boxes += [(x, y, x + image.width, y + image.height)] * (id(image) in texts)
    for first, second in combinations(boxes, 2):
        assert (np.maximum(first[:2], second[:2]) >= np.minimum(first[2:], second[2:])).any()
    assert name in "".join(lines)
    assert tmp_path.name not in "".join(lines)


def test_marks_that_are_refused(tmp_path):
    field, point = field_of(tmp_path), [(1, 2, 3)]
    for name, statistic, options, message in (
        ("a.tif", "max", {"marks": point}, "only in a PNG"),
        ("a.csv", "summary", {"position": point[0]}, "only in a PNG"),
        ("a.png", "summary", {"marks": point}, "is a table"),
        ("a.png", "max", {"marks": [(1, 2)]}, r"\(N, 3\)"),
        ("a.png", "max", {"marks": "points.json"}, r"\(N, 3\)"),
        ("a.png", "max", {"marks": {"xyz": point}}, '"zyx"'),
        ("a.png", "max", {"marks": {"zyx": point, "note": "ab"}}, 'one "note" for each'),
        ("a.png", "max", {"marks": {"zyx": point, "colour": ["red"]}}, "from 0 to 1"),
        ("a.png", "max", {"position": (1, 2)}, "three finite"),
        ("a.png", "max", {"position": (1, 2, np.nan)}, "three finite"),
    ):
        with pytest.raises(bp.BrickpoolError, match=message):
            bp.export(field, tmp_path / name, statistic, progress=pytest.fail, **options)
    assert not list(tmp_path.iterdir())
    assert_array_equal(changes(tmp_path, field, "max", {}, marks=[]), False)
