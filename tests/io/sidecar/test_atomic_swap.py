"""With real processes, real kills and real write errors."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from filelock import FileLock

import napari_brickpool as bp
from napari_brickpool.io.sidecar import atomic_swap

import stores
from reference import read_sidecar

posix = pytest.mark.skipif(os.name != "posix", reason="forks, and limits the size of files")

# A server that forks a packer for each line, so that the imports are paid for once.
PACKER = """
import os, resource, signal, sys
from contextlib import suppress
import numpy as np
from napari_brickpool import BrickpoolError, pack
from napari_brickpool.io.sidecar import atomic_swap

out, mode = sys.argv[1:]
if mode == "two renames":
    atomic_swap._swap = lambda *folders: False
for line in sys.stdin:
    value, steps, limit = map(int, line.split())
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue

    def die_after_some_steps(event, arguments):
        global steps
        if event.startswith(("open", "os.", "shutil.", "ctypes.")) and not (steps := steps - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die_after_some_steps)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        pack([np.full((20, 40, 8 + value), value, np.uint8)], out, brick=4, force=mode != "new")
    except BrickpoolError as error:
        with suppress(OSError):  # the limit holds for a captured stderr too
            print(error, file=sys.stderr)
        os._exit(3)
    os._exit(0)
"""


class Packer:
    def __init__(self, out, mode):
        command = [sys.executable, "-c", PACKER, out, mode]
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1)

    def start(self, value, steps=-1, limit=-1):
        print(value, steps, limit, file=self.process.stdin)
        return self

    def status(self):
        return int(self.process.stdout.readline())


@pytest.fixture
def packer(tmp_path):
    started = []
    yield lambda mode: started.append(Packer(tmp_path / "out", mode)) or started[-1]
    for each in started:
        each.process.communicate()


def value_in(folder):
    """Each value has a shape of its own, so that a mixture cannot pass."""
    dense = read_sidecar(folder)
    (value,) = np.unique(dense)
    assert dense.shape[-1] == 8 + value
    return int(value)


def put_old(out):
    return bp.pack([np.full((20, 40, 9), 1, np.uint8)], out, force=True)


@posix
@pytest.mark.parametrize("mode", ["swap", "two renames"])
def test_a_kill_before_any_step_leaves_the_old_or_the_new(tmp_path, packer, mode):
    out, seen, process = put_old(tmp_path / "out"), [], packer(mode)
    while (status := process.start(2, steps=len(seen) + 1).status()) == -signal.SIGKILL:
        if out.exists():
            seen.append(value_in(out))
        else:
            assert mode == "two renames"
            seen.append(-value_in(tmp_path / ".out.previous"))
            for path in (out, tmp_path):
                with pytest.raises(bp.BrickpoolError, match=r"whole, at .*\.out\.previous"):
                    bp.load(path)
            out.mkdir()
            with pytest.raises(bp.BrickpoolError, match="already exists"):
                bp.pack([np.ones((1, 1, 1), np.uint8)], out)
            assert value_in(out) == 1
        put_old(out)
        assert {path.name for path in tmp_path.iterdir()} <= {"out", "out.lock"}
    assert (status, value_in(out)) == (0, 2)
    assert set(seen) == ({1, 2} if mode == "swap" else {1, -1, 2})


@posix
def test_a_write_that_fails_keeps_the_old(tmp_path, packer):
    out, process = put_old(tmp_path / "out"), packer("swap")
    for limit in (0, 100, 5000, 64 * (5 * 10 * 3 + 1) - 1):
        assert process.start(2, limit=limit).status() == 3
        assert value_in(out) == 1
        assert {path.name for path in tmp_path.iterdir()} <= {"out", "out.lock"}


@posix
@pytest.mark.parametrize(("mode", "statuses"), [("swap", [0, 0]), ("new", [0, 3])])
def test_two_packers_at_once(tmp_path, packer, mode, statuses):
    out, both = tmp_path / "out", [packer(mode), packer(mode)]
    for process in both:
        process.start(9, steps=1).status()  # both have now done their imports
    for _ in range(5):
        atomic_swap.shutil.rmtree(out, ignore_errors=True)
        started = [process.start(value) for value, process in enumerate(both, 2)]
        results = [process.status() for process in started]
        assert sorted(results) == statuses
        assert results[value_in(out) - 2] == 0


def test_a_packer_waits_for_the_lock_and_can_be_cancelled_there(tmp_path, dense):
    cancel = threading.Event()

    def progress(done, total, detail):
        if detail == "waiting for another packer of out":
            cancel.set()

    with FileLock(tmp_path / "out.lock"), pytest.raises(bp.Cancelled):
        bp.pack(dense, tmp_path / "out", progress=progress, cancel=cancel)
    assert not (tmp_path / "out").exists()


def test_only_a_sidecar_is_replaced_and_only_by_force(tmp_path, sidecar, dense):
    store = stores.write_ome(tmp_path / "a.zarr", {"0": dense[0]})
    for name, text in (
        ("docs/a.txt", ""),
        ("mesh/meta.json", "{}"),
        ("mesh/channel_0.u8", ""),
        ("poetry.lock", "pins"),
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (sidecar / "notes.txt").touch()
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for out, force, message in (
        (sidecar, False, "already exists.*force=True"),
        (sidecar, True, "also holds notes.txt"),
        (tmp_path / "docs", True, "is no sidecar"),
        (tmp_path / "docs/a.txt", True, "is no sidecar"),
        (tmp_path / "mesh", True, "is no sidecar"),
        (tmp_path / "poetry", True, "is no lock file"),
        (store, True, "is no sidecar"),
        (store / "0" / "9", True, "inside, the source"),
        (store / "packed", True, "inside the Zarr store"),
        (sidecar / "inner", True, "inside the sidecar"),
    ):
        with pytest.raises(bp.BrickpoolError, match=message):
            bp.pack(store, out, force=force)
    assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    (sidecar / "notes.txt").unlink()
    (sidecar / "meta.json").unlink()
    (link := tmp_path / "link").symlink_to(sidecar)
    bp.pack(store, link, force=True)
    assert link.is_symlink()
    np.testing.assert_array_equal(read_sidecar(sidecar), dense[:1])
