"""The "Pack" dock."""

from typing import Any

from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtWidgets import QCheckBox, QLineEdit

from napari_brickpool.model.queries.sidecars import Pack, Packed
from napari_brickpool.ui.docking import DOCK, PACK, open_dock
from napari_brickpool.ui.docks.dock import Dock
from napari_brickpool.ui.layers.packing import packing_of
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    Choice,
    browse_button,
    button,
    follow,
    line,
    narrow,
)

_BOXES = {
    "source": ("Source", "Dataset, Zarr, TIFF or .npy", "A dataset gives a sidecar for each field"),
    "out": ("Output", "Sidecar; for a dataset, optional", "For a dataset, the sidecars' folder"),
    "level": ("Level", "the manifest's, or the finest", "A level of a multiscale store, such as 4"),
    "brick": ("Brick", "32", "One side, or z, y, x"),
    "roi": ("Region", "all, or Z0:Z1,Y0:Y1,X0:X1", "Only this part is packed, at its own place"),
    "mask": ("Mask", "a CT volume, or none", "Voxels at which this CT volume is 0 are dropped"),
    "window": ("Window", "none, or LO:HI", "Store bytes, in which LO becomes 1 and HI 255"),
    "no_data": ("No data", "auto, none or a number", "With auto, 0 is no data only in bytes"),
    "t": ("Time", "for a series, such as 0", "Which time point is packed"),
}
"""For each option of `pack`, its caption, its placeholder and its tooltip."""


class PackWidget(Dock):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, PACK)
        self._scene = scene = self.scene
        self._packed = ""
        self.origin, self.boxes, rows = (
            Choice(tip="Pack files, or one of the viewer's layers"),
            {},
            [],
        )
        for name, (caption, hint, tip) in _BOXES.items():
            self.boxes[name] = box = narrow(QLineEdit(placeholderText=hint, toolTip=tip))
            is_path = name in ("source", "out", "mask")
            browser = [browse_button(box, box.setText, is_output=name == "out")] if is_path else []
            rows.append(line(caption, box, *browser))
        layouts = {"usual names": "usual", "the fitter's cache": "cache"}
        self.naming = Choice(layouts, "What a dataset's sidecars are called")
        self.force = QCheckBox(
            "Replace existing sidecars", toolTip="No other folder is ever replaced"
        )
        self.rounds = QCheckBox("Round to float32", toolTip="For values that no pool holds exactly")
        self.pack_button = button("Pack", self._pack, "Write the sidecar")
        self.bar = JobBar(scene.job(self.problems.reporter(ACTION), self), self.pack_button)
        self.view_button = button(
            "View the result",
            lambda: open_dock(scene.viewer, DOCK).open(self._packed),
            "Load what was packed",
        )
        self.view_button.hide()
        rows = [
            line("From", self.origin),
            *rows,
            line("Layout", self.naming),
            self.rounds,
            self.force,
        ]
        self.lay_out(*rows, self.pack_button, self.bar, self.view_button)
        self.origin.currentIndexChanged.connect(self._list_layers)
        follow(self, scene.layers_changed, self._list_layers)
        self._list_layers()

    def _list_layers(self) -> None:
        layers = (each for each in self._scene.viewer.layers if isinstance(each, Image))
        entries = {f"layer: {each.name}": each for each in layers if each.ndim >= 3}
        self.origin.offer({"a path": None} | entries, self.origin.value)
        self.boxes["source"].parent().setEnabled(self.origin.value is None)

    def _pack(self) -> None:
        options: dict[str, Any] = {
            name: box.text().strip() or None for name, box in self.boxes.items()
        }
        options |= {"layout": self.naming.value, "force": self.force.isChecked()}
        options["no_data"] = options["no_data"] or "auto"
        options["dtype"] = "float32" if self.rounds.isChecked() else None
        options["t"] = int(t) if (t := options["t"]) and t.isdecimal() else t
        source, layer = options.pop("source") or "", self.origin.value
        self.view_button.hide()
        self.bar.job.say("")
        with self.problems.catching():
            if layer is None:
                work = self._scene.work(Pack(source, options))
            else:
                data, attributes, _ = layer.as_layer_data_tuple()
                work = packing_of(data, attributes, options)
            self.bar.job.start(work, self._on_packed, "Packing", "bricks, ")

    def _on_packed(self, packed: Packed) -> None:
        self._packed = packed.paths[0]
        self.view_button.show()
        self.bar.job.say(packed.summary)
        self.problems.report(ACTION, "\n".join(packed.problems))
