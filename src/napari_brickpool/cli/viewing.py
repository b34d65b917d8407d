"""`brickpool view` and `brickpool demo`: open a window, or a virtual one."""

import gc
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from napari_brickpool.analysis.saving import save_image
from napari_brickpool.analysis.targets import PNG, Target
from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.convert.sample.dataset import demo_folder
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Roi
from napari_brickpool.core.sizes import parse_memory
from napari_brickpool.engine.choosing import engine_for
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.engine.user_files.paths import is_workspace
from napari_brickpool.engine.user_files.workspace import read_workspace
from napari_brickpool.io.export_records import RECORD_VERSION
from napari_brickpool.io.paths import user_path, user_place
from napari_brickpool.io.remote.address import Address
from napari_brickpool.model.queries.finding import SAMPLE_ADDRESS, CheckView
from napari_brickpool.model.voxel_format import LoadOptions

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""torch and napari make a million as they start. Collecting as often as usual takes a tenth of that
time."""
_SCREENSHOT_STEM = "brickpool-demo"
_SCREENSHOT_RECORD = {
    "version": RECORD_VERSION,
    "source": "synthetic scroll",
    "statistic": "screenshot",
}


def view(
    path: str,
    reading: dict[str, Any],
    *,
    roi: str | None,
    fit_z: str | None,
    device: str,
    memory: str | None,
    ct: str | None,
) -> None:
    """A mistake is reported before any window opens."""
    parse_memory(memory)
    options = LoadOptions.checked(**reading)
    region: Roi = None
    engine = engine_for([path, ct], local := LocalEngine())
    if not is_workspace(path):
        checked, problems = engine.run(CheckView(path, roi, fit_z, ct, options))
        warn(*problems)
        region = None if roi is None and fit_z is None else checked.slices
        is_served = engine is not local
    elif (roi, fit_z, ct, options) != (None, None, None, LoadOptions()):
        raise BrickpoolError(
            "A workspace has its own region and CT, and says how its data is read. Give only "
            "--device and --memory with it."
        )
    else:
        is_served = ServerAddress.parse(read_workspace(path).data.fields[0].source) is not None
    if not _has_display():
        raise BrickpoolError(
            "There is no display to open a window on. Run this on a desktop or over `ssh -X`, "
            "or write an image with `brickpool preview`."
        )
    place = ServerAddress.parse(path) or user_place(path)
    shown = path.strip() if isinstance(place, Address) else str(place)  # with any login
    given = {"roi": region, "memory": memory, "ct": ct, **reading}
    _open_window(shown, device, None, None, is_served=is_served, **given)


def demo(*, screenshot: str | None, device: str, force: bool) -> None:
    target = None
    if screenshot is not None or not _has_display():
        target = Target(_free_name() if screenshot is None else user_path(screenshot), force)
        if target.suffix != PNG:
            raise BrickpoolError(f"A screenshot is a PNG. End {target.path} in .png.")
        target.check()
    with progress_bar("Making the sample") as progress:
        demo_folder(progress=progress)
    if target is None:
        _open_window(SAMPLE_ADDRESS, device, "stdev", None)
    elif _has_display():
        _save_screenshot(target, device)
    else:
        options = f"--screenshot={target.path}", f"--device={device}", *["--force"] * force
        sys.exit(_under_xvfb("demo", *options))


def _free_name() -> Path:
    """Name a screenshot that the user did not name. It replaces only an earlier one."""
    names = (f"{_SCREENSHOT_STEM}{f'-{number}' * (number > 1)}{PNG}" for number in count(1))
    return next(path for path in map(user_path, names) if not Target(path).other_files())


def _save_screenshot(target: Target, device: str) -> None:
    """Save it like an export, whose record lets the next screenshot replace it."""
    from PIL import Image

    with TemporaryDirectory() as folder:
        _open_window(SAMPLE_ADDRESS, device, "stdev", plain := Path(folder, "window.png"))
        with Image.open(plain) as image:
            save_image(target, image, _SCREENSHOT_RECORD)
    print(f"Saved a picture of the viewer to {target.path}")


def _open_window(
    path: str,
    device: str,
    statistic: str | None,
    screenshot: Path | None,
    *,
    is_served: bool = False,
    **options: object,
) -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # torch's idle threads would hold the cores
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with progress_bar("Starting napari"):
        if not is_served:
            # torch first: on Windows it can fail to load once Qt has.
            from napari_brickpool.pool.devices import resolve_device

            device = str(resolve_device(device))
        from napari_brickpool.ui.plugin.reader import launch

    launch(path, {"device": device, **options}, statistic=statistic, screenshot=screenshot)
    gc.freeze()  # or else the program's end walks through all objects several times


def _has_display() -> bool:
    if os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        return False
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _under_xvfb(*arguments: str) -> int:
    if shutil.which("xvfb-run") is None:
        raise BrickpoolError(
            "There is no display, and no Xvfb to stand in for one. On Debian or Ubuntu: "
            "sudo apt-get install xvfb xauth"
        )
    print("There is no display: rendering under Xvfb.", file=sys.stderr)
    xvfb = ["xvfb-run", "-a", "-s", "-screen 0 1920x1200x24"]
    command = [*xvfb, sys.executable, "-m", "napari_brickpool", *arguments]
    return subprocess.call(command, env=os.environ | {"QT_QPA_PLATFORM": "xcb"})
