"""An export destroys no other file, survives a kill, and keeps the user's folders private."""

import csv
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_brickpool as bp
from napari_brickpool.analysis.saving import save_table
from napari_brickpool.analysis.sharing import shareable, short_names, without_folders
from napari_brickpool.analysis.targets import Target
from napari_brickpool.cli import viewing
from napari_brickpool.engine.answers.sheets import _record
from napari_brickpool.io.atomic_write import published
from napari_brickpool.sheets.sampler import Sampler

import reference
import stores
from traces import flat_patch, write_tifxyz

CUBE = np.full((8, 8, 8), 3, np.uint8)
FORMATS = [
    ("a.npy", "max"),
    ("a.tif", "max"),
    ("a.npz", "max"),
    ("a.png", "max"),
    ("a.csv", "profile"),
]


def field_of(path, **options):
    return bp.Field(bp.load(path, device="cpu", backend="torch", **options))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def field(tmp_path):
    return field_of(bp.pack([CUBE], tmp_path / "cube", brick=4))


@pytest.mark.parametrize(
    ("mine", "name", "statistic"),
    [
        *((name, name, statistic) for name, statistic in FORMATS),
        ("a.npy.json", "a.npy", "max"),
        ("a_mean.tif", "a.tif", ["max", "mean"]),
        ("a_mean.npy.json", "a.npy", ["max", "mean"]),
    ],
)
def test_only_force_replaces_another_file(field, tmp_path, mine, name, statistic):
    (tmp_path / mine).write_text('{"source": "mine"}')
    before = contents(tmp_path)
    with pytest.raises(bp.BrickpoolError, match=f"{mine} already exists.*force"):
        bp.export(field, tmp_path / name, statistic)
    assert contents(tmp_path) == before
    bp.export(field, tmp_path / name, statistic, force=True)
    forced = (tmp_path / mine).read_bytes()
    bp.export(field, tmp_path / name, statistic, roi="0:2,0:3")
    assert before[tmp_path / mine] != forced != (tmp_path / mine).read_bytes()


def test_a_file_that_comes_during_the_work_is_kept(tmp_path):
    path = bp.pack([np.tile(CUBE, (4, 4, 4))], tmp_path / "cube", brick=8)
    pool = bp.load(path, device="cpu", backend="torch", paged=True, memory="12KiB")
    out = tmp_path / "a.tif"
    with pytest.raises(bp.BrickpoolError, match="already exists"):
        bp.export(bp.Field(pool), out, "max", progress=lambda *_: out.write_text("mine"))
    assert out.read_text() == "mine"


def _edit_lines(edit):
    def rewrite(path):
        path.write_bytes(b"".join(line + b"\r\n" for line in edit(path.read_bytes().splitlines())))

    return rewrite


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a.npy", lambda path: np.save(path, np.load(path) + 1)),
        ("a.npy", lambda path: path.with_name("a.npy.json").unlink()),
        ("a.tif", lambda path: tifffile.imwrite(path, CUBE[0], append=True)),
        ("a.tif", lambda path: tifffile.imwrite(path, tifffile.imread(path))),
        ("a.npz", lambda path: np.savez(path, **dict(np.load(path)), mine=1)),
        ("a.png", lambda path: Image.fromarray(CUBE[0]).save(path)),
        ("a.csv", _edit_lines(lambda lines: [*lines, b"total,512"])),
        ("a.csv", _edit_lines(lambda lines: [line + b",note" for line in lines])),
        ("a.csv", _edit_lines(lambda lines: [line.replace(b",", b",7,", 1) for line in lines])),
    ],
)
def test_an_export_that_the_user_changed_is_theirs(field, tmp_path, name, change):
    (path,) = bp.export(field, tmp_path / name, statistic := dict(FORMATS)[name])
    change(path)
    with pytest.raises(bp.BrickpoolError, match="has changed since"):
        bp.export(field, path, statistic)


@pytest.mark.parametrize("names", [["ct"], ["a", "b"], ["grad_mag"], ["nx", "ny"]])
def test_every_table_is_known_again(tmp_path, names):
    dense = np.stack([CUBE + 120] * len(names))
    field = field_of(reference.write_sidecar(tmp_path / "s", dense, (4, 4, 4), names=names))
    for table in ["histogram", "summary", *["rose"] * ("nx" in names), "profile"]:
        bp.export(field, tmp_path / "a.csv", table, where=field)
    assert b"valid_voxels" in (tmp_path / "a.csv").read_bytes()


def test_calibrated_tables_and_lines_are_known_again(tmp_path):
    root, out = stores.write_dataset(tmp_path / "scroll").root, tmp_path / "a.csv"
    fields = [field_of(root, field=name) for name in ("grad_mag", "normals")]
    line = [(9, 2, 2), (9, 9, 9)]
    counted = bp.count_windings(*fields, line)
    for field in fields:
        bp.export(fields[0], out, "summary")
        table = bp.sample_line(field, line)
        table |= {f"line_{name}": table["z"] * value for name, value in counted.items()}
        save_table(Target(out), table, _record(Sampler(field), "line", unit="u"))
    bp.export(fields[0], out, "summary")
    assert b"spacing_um" in out.read_bytes()


def test_a_record_without_a_checksum_is_known_by_its_shape(field, tmp_path):
    record = {"version": 1, "source": "/data/s", "kind": "scalar", "region": "0:8,0:8,0:8"}
    record |= {"statistic": "max", "axis": "z", "unit": "stored value", "shape": [8, 8]}
    (tmp_path / "a.npy.json").write_text(json.dumps(record, indent=2))
    for mine in (np.ones((8, 7), "f4"), np.ones((8, 8))):
        np.save(path := tmp_path / "a.npy", mine)
        with pytest.raises(bp.BrickpoolError, match="already exists"):
            bp.export(field, path, "max")
    np.save(path, np.ones((8, 8), "f4"))
    assert (field.preview("max", offset=path) == 2).all()
    bp.export(field, path, "sum")
    assert (np.load(path) == 24).all()


def test_force_never_writes_a_source(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "planes").mkdir()
    tifffile.imwrite(data / "scan.tif", CUBE)
    np.save(data / "mask.npy", CUBE)
    np.save(data / "map.npy", CUBE[0])
    np.save(data / "maps.npy", CUBE[:2])
    (data / "cells.npy.json").write_text("0 1 0 1 0 1 0 1")
    for z, plane in enumerate(CUBE):
        tifffile.imwrite(data / ("far.tif" if z == 7 else f"planes/{z}.tif"), plane)
    (data / "planes/7.tif").symlink_to("../far.tif")
    (data / "link.tif").symlink_to("scan.tif")
    scan = field_of(bp.pack(data / "scan.tif", data / "scan", mask=data / "mask.npy"))
    planes = field_of(bp.pack(data / "planes", data / "stack"))
    before = contents(data)
    for field, name, options in (
        (scan, "scan.tif", {}),
        (scan, "planes/../link.tif", {}),
        (scan, "mask.npy", {}),
        (scan, "planes/3.tif", {"where": planes}),
        (scan, "map.npy", {"offset": data / "map.npy"}),
        (scan, "cells.npy", {"offset": data / "maps.npy", "cells": data / "cells.npy.json"}),
        (planes, "planes/7.tif", {}),
        (planes, "planes/8.tif", {}),
        (planes, "far.tif", {}),
    ):
        with pytest.raises(bp.BrickpoolError, match="never written to"):
            bp.export(field, data / name, "max", force=True, **options)
    assert contents(data) == before
    moved = shutil.move(data, tmp_path / "moved")
    with pytest.raises(bp.BrickpoolError, match="never written to"):
        bp.export(field_of(moved / "scan"), moved / "scan.tif", "max", force=True)


def test_the_preview_command_checks_before_it_loads(brickpool, tmp_path, monkeypatch):
    np.save("scan.npy", CUBE)
    brickpool("pack", "scan.npy", "-o", "s")
    (tmp_path / "r_min.tif").write_text("mine")
    command = "preview", "s", "--stat", "max,min", "-o", "r.tif"
    with monkeypatch.context() as patch:
        patch.delattr("napari_brickpool.engine.answers.loading.empty_pool")
        assert "r_min.tif already exists" in brickpool(*command)[0]
        assert "never written" in brickpool(*command[:3], "max", "-o", "scan.npy", "--force")[0]
    assert brickpool(*command, "--force")[0] == brickpool(*command)[0] == 0
    assert (tifffile.imread("r_min.tif") == 3).all()


def test_a_ranking_is_an_export_and_names_no_folder(brickpool, tmp_path):
    home = tmp_path / "Ada Byron"
    normals = np.full((2, 8, 8, 8), 128, np.uint8)
    path = reference.write_sidecar(home / "n", normals, (4, 4, 4), names=["nx", "ny"])
    folders = [home / name for name in ("one/s", "two/s", "two/my patch")]
    for folder in folders:
        write_tifxyz(folder, flat_patch((4, 1, 1), (0, 1, 0), (0, 0, 1), (5, 5)))
    (folders[1] / "y.tif").write_bytes(b"")
    (folders[2] / "y.tif").unlink()
    (out := tmp_path / "r.csv").write_text("mine")
    command = "check-surfaces", path, *folders, "--frame=pool", "--where", path, "-o", out
    assert "--force" in brickpool(*command)[0]
    assert brickpool(*command, "--force")[0] == brickpool(*command)[0] == 1
    text = out.read_text("utf-8-sig")
    rows = {row["surface"]: row for row in csv.DictReader(text.splitlines())}
    assert rows.keys() == {"one/s", "two/s", "two/my patch"}
    assert rows["two/my patch"]["problem"].startswith("my patch lacks y.tif")
    assert not any(word in text for word in ("Ada", "Byron", tmp_path.name))


@pytest.mark.parametrize(("name", "statistic"), FORMATS)
def test_no_export_names_a_folder(tmp_path, name, statistic):
    field = field_of(bp.pack([CUBE], (home := tmp_path / "Byron") / "cube"))
    np.save(home / "maps.npy", CUBE[:2])
    np.save(home / "cells.npy", np.arange(8) % 2)
    options = {} if name == "a.csv" else {"offset": home / "maps.npy", "cells": home / "cells.npy"}
    (path,) = bp.export(field, tmp_path / "out" / name, statistic, where=field, **options)
    said = b"".join(contents(path.parent).values())
    said = str(np.load(path)["brickpool"]).encode() if name == "a.npz" else said
    assert (b"cube" in said, b"maps.npy" in said, b"Byron" in said) == (True, bool(options), False)


def test_short_names_still_tell_what_they_name(tmp_path):
    address = "https://example.org/scrolls/a.zarr"
    made_by = {"source": str(tmp_path / "a.zarr/2"), "unit": "/s/m", "where": {"source": address}}
    assert shareable({"cells": "0, 1", "offset": {"made_by": made_by}}) == {
        "cells": "0, 1",
        "offset": {"made_by": made_by | {"source": "a.zarr/2"}},
    }
    assert short_names([str(tmp_path / "a/b/..")]) == ["a"]
    text = f"Cannot read {tmp_path}/x.tif: 1 / 2 of y/z is in '{tmp_path}/gone/y.tif'."
    assert without_folders(text) == "Cannot read x.tif: 1 / 2 of y/z is in 'y.tif'."


# Kills an export before each of its calls to the system in turn, and then exports again.
KILLER = """
import json, os, signal, sys
from pathlib import Path
import numpy as np, torch
import napari_brickpool as bp

torch.set_num_threads(1)
field, out = bp.Field(bp.load(sys.argv[1], device="cpu", backend="torch")), Path(sys.argv[2])
bp.export(field, out, "max")
for steps in range(1, 999):
    if not (child := os.fork()):
        def die_after_some_steps(event, arguments):
            global steps
            if event.startswith(("open", "os.", "shutil.")) and not (steps := steps - 1):
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(die_after_some_steps)
        bp.export(field, out, "sum")
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    stated = json.loads(Path(f"{out}.json").read_text())["statistic"]
    held = float(np.load(out)[0, 0]) if out.exists() else None
    bp.export(field, out, "max")
    print(json.dumps([stated, held, sorted(os.listdir(out.parent))]), flush=True)
    if not os.WIFSIGNALED(status):
        sys.exit(status)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_leaves_no_array_beside_another_record(field, tmp_path):
    command = [sys.executable, "-c", KILLER, tmp_path / "cube", tmp_path / "out/a.npy"]
    states = list(map(json.loads, subprocess.check_output(command).splitlines()))
    assert {(stated, held) for stated, held, _ in states if held} == {("max", 3), ("sum", 24)}
    assert all(names == ["a.npy", "a.npy.json"] for *_, names in states)


def test_writers_of_one_name_take_turns(tmp_path):
    def write(text):
        with published(tmp_path / "out" / ("n" * 250)) as draft:
            for _ in range(50):
                with draft.open("a") as file:
                    file.write(text)
            return draft.read_text()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(write, "abcdefgh")) == [text * 50 for text in "abcdefgh"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["n" * 250]


def test_a_screenshot_replaces_only_an_earlier_one(brickpool, tmp_path, monkeypatch):
    def under_xvfb(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(viewing, "_has_display", lambda: True)
            return brickpool(*arguments)[0]

    monkeypatch.setattr(viewing, "demo_folder", lambda progress: None)
    monkeypatch.setattr(viewing, "_has_display", lambda: False)
    monkeypatch.setattr(viewing, "_under_xvfb", under_xvfb)
    monkeypatch.setattr(viewing, "_open_window", lambda *a: Image.fromarray(CUBE[0]).save(a[3]))
    (mine := tmp_path / "brickpool-demo.png").write_text("mine")
    assert brickpool("demo")[0] == brickpool("demo")[0] == 0
    assert {path.name for path in tmp_path.iterdir()} == {mine.name, "brickpool-demo-2.png"}
    assert "--force" in brickpool("demo", "--screenshot", mine)[0]
    assert mine.read_text() == "mine"
    assert brickpool("demo", "--screenshot", mine, "--force")[0] == 0
    with Image.open(mine) as image:
        assert (np.asarray(image) == 3).all()


def test_the_command_gives_its_version(brickpool):
    assert brickpool("--version") == (0, f"brickpool {version('napari-brickpool')}\n")


def test_the_source_of_a_sidecars_source_is_never_written(tmp_path, dense):
    np.save(scan := tmp_path / "scan.npy", dense[0])
    again = bp.pack(bp.pack(scan, tmp_path / "first"), tmp_path / "second", brick=8)
    with pytest.raises(bp.BrickpoolError, match="never written"):
        bp.export(bp.Field(bp.load(again)), scan, "max", force=True)
    assert np.array_equal(np.load(scan), dense[0])
