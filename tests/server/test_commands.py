"""The commands give the same files and text with an address as with a path, and need no torch."""

import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from napari_brickpool.engine import choosing
from napari_brickpool.model.queries import Destination, Request, figures, viewing
from napari_brickpool.model.statistics import Options

import stores
from hosts import servers_under, wait_until

WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None\nfrom napari_brickpool.cli.app import main\nmain()"
)


def files_in(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.mark.parametrize("ending", ["tif", "npy", "png", "npz"])
def test_preview_writes_the_same_files(host, brickpool, scroll, tmp_path, ending):
    np.save("dark.npy", np.full(scroll.gradient.shape[2:], 0.001))
    options = (
        "--field",
        "grad_mag",
        "--stat",
        "max,mean",
        "--offset",
        "dark.npy",
        "--slices",
        "9-12",
    )
    said = []
    for name, path in (("local", scroll.root), ("served", host.at(scroll.root))):
        code, text = brickpool(
            "preview", path, *options, "--device=cpu", "-o", f"{name}/a.{ending}"
        )
        said.append((code, text.replace(f"/{name}/", "/")))
    assert said[0] == said[1]
    assert (said[0][0], files_in(tmp_path / "local")) == (0, files_in(tmp_path / "served"))


def test_an_export_is_as_careful_as_a_local_one(host, brickpool, scroll, tmp_path):
    (mine := tmp_path / "mine.tif").write_text("mine")
    command = "preview", host.at(scroll.paths[1]), "--stat", "max", "-o"
    assert "is not an earlier export" in brickpool(*command, mine)[0]
    assert "never written to" in brickpool(*command, scroll.paths[1] / "a.tif", "--force")[0]
    assert mine.read_text() == "mine"
    assert brickpool(*command, mine, "--force")[0] == brickpool(*command, mine)[0] == 0
    assert host.address.token.encode() not in mine.read_bytes()


def test_info_and_compare_need_no_torch_and_never_show_the_token(host, brickpool, tmp_path):
    runs = np.random.default_rng(0).integers(0, 99, (2, 9, 20, 20), np.uint8)
    for name, values in zip(("a", "b", "c"), (*runs, runs[0, 1:]), strict=True):
        np.save(tmp_path / f"{name}.npy", values)

    def served(*arguments):
        words = [host.at(tmp_path / each) if ".npy" in each else each for each in arguments]
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_TORCH, *words], capture_output=True, text=True
        )
        assert host.address.token not in done.stdout + done.stderr
        return (done.returncode and done.stderr.strip(), done.stdout)

    for command in (("info", "a.npy"), ("info", "a.npy", "--json"), ("compare", "a.npy", "b.npy")):
        assert served(*command) == brickpool(*command)
    assert served("compare", "a.npy", "b.npy", "-o", "far.csv")[0] == 0
    assert served("preview", "a.npy", "--stat", "max", "-o", "far.png")[0] == 0
    brickpool("compare", "a.npy", "b.npy", "-o", "near.csv")
    assert Path("far.csv").read_bytes() == Path("near.csv").read_bytes()
    assert "Give two runs over one volume" in served("compare", "a.npy", "c.npy")[0]
    assert "works in the Brick pool dock" in served("verify", "a.npy")[0]
    assert "must all come from ws://" in brickpool("compare", host.at(tmp_path), "b.npy")[0]


def test_mistakes_are_named(host, brickpool, tmp_path, monkeypatch):
    bare = host.at(tmp_path).partition("?")[0]
    assert "needs its token" in brickpool("info", bare)[0]
    choosing._BY_SERVER.clear()
    monkeypatch.setenv("BRICKPOOL_TOKEN", host.address.token)
    assert "does not exist" in brickpool("info", f"{bare}/absent")[0]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "Cannot reach" in brickpool("info", host.at(tmp_path, unused.getsockname()[1]))[0]
    assert "does not exist" in brickpool("serve", "absent")[0]
    assert "Give the folder" in brickpool("serve")[0]
    assert "not an amount of memory" in brickpool("serve", ".", "--memory", "lots")[0]
    assert "Cannot listen on port" in brickpool("serve", ".", "--port", host.address.port)[0]


def test_a_servers_threads_do_not_race_to_import_zarr(start_host, opened, tmp_path):
    watch = """
import sys, threading
def watch(event, arguments):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        print("IMPORTED", arguments[0], file=sys.stderr)
sys.addaudithook(watch)
"""
    store = stores.write_ome(tmp_path / "a.zarr", {"0": np.ones((9, 9, 9), np.uint8)})
    opened((host := start_host(store, first=watch)).engine(), store)
    assert not re.findall(
        r"IMPORTED (zarr|tensorstore|napari_brickpool.(?:io|sources))", host.errors
    )


def test_a_server_needs_no_qt(start_host, opened, scroll, tmp_path):
    barred = "import sys; sys.modules.update(dict.fromkeys(['napari', 'qtpy', 'PyQt6', 'vispy']))"
    field = opened(engine := start_host(scroll.root, first=barred).engine(), scroll.root)
    request = Request(field.ref, field.region, Options(("max",), 0))
    engine.run(figures.SaveFigure((request,), Destination(str(tmp_path / "a.png"))))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_ssh_starts_a_server_which_ends_with_its_client(sshd, brickpool, opened, tmp_path):
    values = np.random.default_rng(0).integers(1, 99, (9, 10, 11), np.uint8)
    np.save(odd := tmp_path / "it's $(touch hit); a?.npy", values)
    np.save(tmp_path / "b.npy", values + 1)
    assert brickpool("info", f"ssh://gpu{odd}") == brickpool("info", odd)
    assert brickpool("preview", "ssh://gpu/~/b.npy", "--stat", "max", "-o", "max.npy")[0] == 0
    assert (np.load("max.npy") == values.max(0) + 1).all()
    assert not (tmp_path / "hit").exists()

    field = opened(engine := choosing.engine_for(["ssh://gpu/"], None), f"ssh://gpu{odd}")
    (server,) = servers_under(sshd)
    server.kill()
    wait_until(lambda: engine.connection.links == 2 and engine.status(field.ids[0]).is_resident)
    assert engine.run(viewing.Probe(field.ref, (1, 2, 3)))["value"] == values[1, 2, 3]
    (server,) = servers_under(sshd)
    engine.connection.close()
    server.wait(60)


def test_ssh_finds_the_units_and_the_links_of_a_dataset(sshd, brickpool, scroll, tmp_path):
    (linked := tmp_path / "other/linked").mkdir(parents=True)
    shutil.copy(scroll.root / "spiral-scroll.json", linked)
    (linked / "lasagna_inputs").symlink_to(scroll.root / "lasagna_inputs")
    for path in (scroll.paths[1], linked):
        choosing._disconnect_all()
        choosing._BY_SERVER.clear()
        served = brickpool("info", f"ssh://gpu{path}")
        assert (served, "windings" in served[1]) == (brickpool("info", path), True)


def test_a_mistyped_token_does_not_replace_one_that_works(host, brickpool, scroll):
    for address in (host.at(scroll.root), host.at(scroll.root)[:-3]):
        assert brickpool("info", address)[0] == 0
    choosing._disconnect_all()
    assert brickpool("info", host.at(scroll.root).partition("?")[0])[0] == 0


def test_ssh_says_what_went_wrong(sshd, brickpool, monkeypatch):
    assert "Permission denied" in brickpool("info", "ssh://nobody@gpu/a")[0]
    monkeypatch.setenv("BRICKPOOL_REMOTE_COMMAND", "no-such-program")
    assert "Install napari-brickpool there" in brickpool("info", "ssh://gpu/a")[0]
