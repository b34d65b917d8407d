"""Follow docs/3d.md in a real window, and save its picture in a folder."""

from pathlib import Path

import napari

from napari_brickpool.ui.docking import DOCK, TRACE
from scripts.studio import Studio, main


def follow(viewer: napari.Viewer, folder: Path) -> None:
    studio = Studio(viewer, folder, "3d", is_scan=True)
    studio.click(studio.open(TRACE).normals.estimate_button)
    studio.open(DOCK)
    viewer.dims.ndisplay = 3
    viewer.scene.camera.set_view_direction((-0.6, -1, -0.25), (1, 0, 0))
    studio.settle()
    cut = studio.dock.area.volume_bar.cut
    cut.setCurrentText("Cut across y")
    cut.activated.emit(cut.currentIndex())
    studio.save("cut")


if __name__ == "__main__":
    main(follow)
