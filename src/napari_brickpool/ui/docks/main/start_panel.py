"""What the dock offers while nothing is open."""

from collections.abc import Callable

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_brickpool.model.queries.finding import SAMPLE_ADDRESS, SCAN_ADDRESS
from napari_brickpool.ui.widgets.kit import button, column, heading, line, note

_INTRODUCTION = (
    "Open a volume to look at its planes and to compute projections. It may be a TIFF stack, a "
    "Zarr store, a scroll's dataset, or an image that is open in napari. You can also drop it here."
)


class StartPanel(QWidget):
    def __init__(
        self, list_it: Callable[[str], None], load_it: Callable[[str], None], recent: QWidget
    ) -> None:
        super().__init__()
        self._list = list_it
        tip = "Load a synthetic scroll of 95 MiB, which the tutorial uses"
        self.sample_button = button("Try the sample", lambda: load_it(SAMPLE_ADDRESS), tip)
        tip = "Open a dataset, a sidecar, a Zarr store or a folder of TIFF planes"
        self.folder_button = button("Folder…", self._choose_folder, tip)
        self.file_button = button(
            "File…", self._choose_file, "Open a TIFF, a .npy file or a workspace"
        )
        tip = "Load a synthetic CT scan that has no fields yet, to trace a sheet in"
        self.scan_button = button("Try a scan", lambda: load_it(SCAN_ADDRESS), tip)
        buttons = line(self.sample_button, self.scan_button, self.folder_button, self.file_button)
        column(heading("Start"), note(_INTRODUCTION), buttons, recent, into=self)

    def _choose_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open"):
            self._list(path)

    def _choose_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open")[0]:
            self._list(path)
