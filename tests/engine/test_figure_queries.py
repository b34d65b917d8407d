"""A figure of several planes is one export, with one contrast for all of them."""

import json
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.model.queries import Destination, FieldRef, Request, figures, finding, loading
from napari_brickpool.model.results import Contrast
from napari_brickpool.model.statistics import Options

import stores

POINT = (12, 9, 14)


@pytest.fixture
def scroll(engine, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    selection = engine.run(finding.Discover((str(data.root),))).first_choice
    whole = Region.whole(data.gradient.shape[1:])
    loaded = engine.run(loading.Load(selection, whole, "cpu"))
    data.normals, data.query = (
        figures.SaveFigure(
            tuple(
                Request(ref, whole.along(axis, at, at + 1), Options(("slice",), axis))
                for axis, at in enumerate(POINT)
            ),
            Destination(str(tmp_path / "a.png")),
        )
        for ref in (FieldRef(each.id, each.constants) for each in loaded)
    )
    data.planes = [data.gradient[0].take(at, axis) / 4000 for axis, at in enumerate(POINT)]
    return data


def panels(engine, query):
    (written,) = engine.run(query)
    with Image.open(written.path) as image:
        record, page = json.loads(image.text["brickpool"]), np.array(image)
    boxes = [(*panel["corner"], *panel["shape"]) for panel in record["panels"]]
    return record, [page[y : y + rows, x : x + columns] for y, x, rows, columns in boxes]


def test_three_planes_share_their_limits(engine, scroll):
    record, pictures = panels(engine, scroll.query)
    ((low, high),) = {tuple(panel["limits"]) for panel in record["panels"]}
    assert [panel["axis"] for panel in record["panels"]] == list("zyx")
    assert (record["source"], len({panel["corner"][0] for panel in record["panels"]})) == (
        "scroll",
        1,
    )
    for picture, values in zip(pictures, scroll.planes, strict=True):
        expected = 255 * matplotlib.colormaps["plasma"]((values - low) / (high - low))
        assert_allclose(picture[values > 0], expected[values > 0], atol=5)
    shapes = [picture.shape[:2] for picture in panels(engine, scroll.normals)[1]]
    assert shapes == [values.shape for values in scroll.planes]


def test_styles_marks_and_the_position_reach_each_plane(engine, scroll):
    greys = np.column_stack([np.arange(256)] * 3 + [np.full(256, 255)]).astype(np.uint8)
    query = replace(scroll.query, styles={"slice": (Contrast((0, 255 / 4000), (0, 1)), greys)})
    for picture, values in zip(panels(engine, query)[1], scroll.planes, strict=True):
        assert_array_equal(picture[values > 0, 0], np.round(values[values > 0] * 4000))
    marks = {"zyx": np.array([POINT]), "label": np.array(["a"]), "colour": np.array([(1.0, 0, 0)])}
    record, _ = panels(engine, replace(query, marks=marks, position=(1, 2, 3), title="A"))
    assert record["position"] == [1, 2, 3]
    for axis, picture in enumerate(panels(engine, replace(query, marks=marks))[1]):
        ring = np.argwhere((picture == (255, 0, 0, 255)).all(-1))
        assert_allclose(ring.mean(0), np.delete(POINT, axis))


def test_a_figure_replaces_only_an_earlier_export(engine, scroll, tmp_path):
    assert engine.run(scroll.query) == engine.run(scroll.query)
    (mine := tmp_path / "mine.png").write_text("mine")
    (store,) = scroll.root.glob("*/*grad_mag.ome.zarr")
    for change, message in (
        ({"destination": Destination(str(mine))}, "not an earlier export"),
        ({"destination": Destination(str(store / "a.png"), True)}, "never written to"),
        ({"destination": Destination(str(tmp_path / "a.tif"))}, "in .png"),
        ({"requests": ()}, "one to three"),
    ):
        with pytest.raises(BrickpoolError, match=message):
            engine.run(replace(scroll.query, **change))
    assert mine.read_text() == "mine"
