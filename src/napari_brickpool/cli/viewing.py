"""`brickpool view` and `brickpool demo`: open a window, or a virtual one."""

import gc
import os
import shutil
import subprocess
import sys
from dataclasses import replace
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
from napari_brickpool.engine.user_files.paths import is_workspace
from napari_brickpool.engine.user_files.workspace import read_workspace
from napari_brickpool.io.export_records import RECORD_VERSION
from napari_brickpool.io.paths import user_path, user_place
from napari_brickpool.model.queries.finding import SAMPLE_ADDRESS
from napari_brickpool.model.voxel_format import LoadOptions
from napari_brickpool.sources.discovery import find_fields
from napari_brickpool.sources.selection import find_ct, first_choice, place_first_choice, region_of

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
    roi: Roi,
    fit_z: str | None,
    device: str,
    memory: str | None,
    ct: str | None,
) -> None:
    """A mistake is reported before any window opens."""
    parse_memory(memory)
    options = LoadOptions.checked(**reading)
    if not is_workspace(path):
        roi = _checked_region(path, roi, fit_z, ct, options)
    elif (roi, fit_z, ct, options) != (None, None, None, LoadOptions()):
        raise BrickpoolError(
            "A workspace has its own region and CT, and says how its data is read. Give only "
            "--device and --memory with it."
        )
    else:
        read_workspace(path)
    if not _has_display():
        raise BrickpoolError(
            "There is no display to open a window on. Run this on a desktop or over `ssh -X`, "
            "or write an image with `brickpool preview`."
        )
    place = user_place(path)
    shown = str(place) if isinstance(place, Path) else path.strip()  # with any login
    _open_window(shown, device, None, None, roi=roi, memory=memory, ct=ct, **reading)


def _checked_region(
    path: str, roi: Roi, fit_z: str | None, ct: str | None, options: LoadOptions
) -> Roi:
    """Give the region in the voxels that the dock will count."""
    findings = find_fields(path)
    warn(*findings.problems)
    fields, chosen = findings.fields, first_choice(findings.fields)
    region = region_of(chosen, fields, roi, fit_z)
    for found, placement in zip(chosen, placements := place_first_choice(fields), strict=True):
        found.with_options(
            replace(options, t=0) if options.t is None and found.source.times > 1 else options
        )
        if emptiness := found.why_empty(placement.own_region(region)):
            raise BrickpoolError(emptiness)
    if ct is not None:  # a coarser scan changes those voxels
        region = region_of([*chosen, find_ct(ct, placements[0].frame)], fields, roi, fit_z)
    return None if roi is None and fit_z is None else region.slices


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
    path: str, device: str, statistic: str | None, screenshot: Path | None, **options: object
) -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # torch's idle threads would hold the cores
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with progress_bar("Starting napari"):
        # torch first: on Windows it can fail to load once Qt has.
        from napari_brickpool.pool.devices import resolve_device

        chosen_device = str(resolve_device(device))
        from napari_brickpool.ui.plugin.reader import launch

    launch(path, {"device": chosen_device, **options}, statistic=statistic, screenshot=screenshot)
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
