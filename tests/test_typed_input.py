"""Regions and amounts of memory as people type them."""

import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.core.region import Region, parse_range
from napari_brickpool.pool import devices

WHOLE = Region.whole((5000, 5000, 5000))
ALL = (0, 5000)


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("10,:,:", [(10, 11), ALL, ALL]),
        ("10-20", [(10, 21), ALL, ALL]),
        ("10 \u2013 20; :; 7", [(10, 21), ALL, (7, 8)]),
        ("[10, 100, 200]", [(10, 11), (100, 101), (200, 201)]),
        ("10,100:200,300:400", [(10, 11), (100, 200), (300, 400)]),
        ("1:100,200:300,400:500", [(1, 100), (200, 300), (400, 500)]),
        ("z 10:20, y 0:64, x 3:9", [(10, 20), (0, 64), (3, 9)]),
        ("x 3:9, Z 10:20.", [(10, 20), ALL, (3, 9)]),
        ("y=5 x: 3-9", [ALL, (5, 6), (3, 10)]),
        ("z :10", [(0, 10), ALL, ALL]),
    ],
)
def test_regions(text, ends):
    region = WHOLE.select(text, "it")
    assert region.ends == ends
    assert WHOLE.select(str(region), "it") == region


@pytest.mark.parametrize(
    "text",
    [
        *("1,000", "1,500", "1,000:2,000", "1,500:2,500", "0:1,500", "1,200:", "1,200-1,300"),
        *("1,000:2,000,:,:", ":,1,500", "1,500,100:200", "z 1,000:2,000", "y 0:1,500, x 3"),
    ],
)
def test_separators_of_thousands_are_never_read_as_axes(text):
    with pytest.raises(bp.BrickpoolError, match="separators of thousands"):
        WHOLE.select(text, "it")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("11-10", "11-10 is reversed"),
        ("z 1:2, z 3:4", "names an axis twice"),
        ("y 1:2, 3:4", "no letter"),
        *((text, "Cannot read") for text in ("z:10", "1 000:2 000", "1.000", "10-", "5,,5", "")),
    ],
)
def test_unclear_regions(text, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        WHOLE.select(text, "it")


def test_z_ranges():
    assert [parse_range(text) for text in ("7", "7-9", " z 7:9", ":9")] == [
        slice(7, 8),
        slice(7, 10),
        slice(7, 9),
        slice(None, 9),
    ]
    for text in ("1,000", "1,000:2,000", "y 7:9"):
        with pytest.raises(bp.BrickpoolError, match="Cannot read the range"):
            parse_range(text)


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        (" Auto", 8 * 10**9),
        (".5GB", 5 * 10**8),
        ("6Gi", 6 * 2**30),
        ("25%", 25 * 10**8),
        ("12.5 %", 125 * 10**7),
        ("100%", 10**10),
    ],
)
def test_memory(monkeypatch, text, nbytes):
    monkeypatch.setattr(devices, "free_memory", lambda device: 10**10)
    assert devices.memory_budget(torch.device("cpu"), text).nbytes == nbytes


@pytest.mark.parametrize("text", ["0%", "101%", "-5%", "1,5GB", "1,000MB", "0.8", "GB", 0.8])
def test_unclear_memory(text):
    with pytest.raises(bp.BrickpoolError, match="Give"):
        devices.memory_budget(torch.device("cpu"), text)
