"""Follow docs/tracing.md in a real window, and save its pictures in a folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

import napari

from napari_brickpool.ui.docking import TRACE
from scripts.studio import Studio, main

POINT = "384, 300, 96"


def follow(viewer: napari.Viewer, folder: Path, work: Path) -> None:
    """`work` gets the patch that the tutorial saves."""
    studio = Studio(viewer, folder, "tracing", is_scan=True)
    trace = studio.open(TRACE)
    studio.click(trace.normals.live)
    studio.save("normals")

    studio.click(trace.normals.estimate_button)
    studio.click(trace.umbilicus.find_button)
    studio.click(trace.patch.armed)
    studio.enter(studio.dock.area.bar.box, POINT)
    studio.save("patch")
    studio.save_as(trace.patch.save_button, work / "patch")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(lambda viewer, folder: follow(viewer, folder, Path(scratch)))
