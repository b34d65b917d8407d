"""Spread the strokes of a Labels layer over the region.

The seeds and the results are the user's own layers, so that unloading never removes them.
"""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Image, Labels, Layer
from numpy.typing import NDArray
from qtpy.QtWidgets import QCheckBox, QLabel

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, triple
from napari_brickpool.model.queries.solving import Walk
from napari_brickpool.model.solving import check_size_to_label
from napari_brickpool.ui.docks.shared import RegionNote
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import move
from napari_brickpool.ui.widgets.kit import (
    Choice,
    bind,
    button,
    column,
    fix_width,
    follow,
    line,
    number_box,
)

_BRUSH = 3


class LabelsStep(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        workspace, self._tracer = bench.workspace, bench.controllers.tracer
        self._layers = bench.scene.viewer.layers
        self._results: WeakKeyDictionary[Layer, Layer] = WeakKeyDictionary()
        """The seeds from which each result came."""
        self._places: WeakKeyDictionary[Layer, tuple[LoadedField, Region]] = WeakKeyDictionary()
        self.seeds = Choice(tip="The Labels layer that holds your strokes")
        self.paint_button = button("New", self._paint, "Add a Labels layer over the region")
        tip = "How hard it is to cross an edge in the scan, as in scikit-image"
        self.beta = bind(number_box(0, 99_999, 3, tip), workspace, "tracing", "beta")
        fix_width(self.beta, 76)  # room for the decimals
        tip = "Favour steps along the sheets, which parts sheets that touch. It needs normals"
        self.along = bind(QCheckBox("Along sheets", toolTip=tip), workspace, "tracing", "is_along")
        tip = "Label the region from the strokes. Paint more and press again to refine it"
        self.label_button, self.bar = button("Label", self._label, tip), bench.bar(self, "labels")
        column(
            RegionNote(bench.scene),
            line("Seeds", self.seeds, self.paint_button, stretch=1),
            line("Beta", self.beta, QLabel(), self.along, self.label_button, stretch=2),
            self.bar,
            into=self,
        )
        follow(self, bench.scene.layers_changed, self.refresh)
        follow(self, bench.scene.unloading, self.bar.job.drop)
        follow(self, bench.scene.moved, self._place_all)

    def refresh(self) -> None:
        painted = (e for e in self._layers if isinstance(e, Labels) and e not in self._results)
        self.seeds.offer({each.name: each.name for each in painted}, self.seeds.value)
        self.paint_button.setEnabled(self._tracer.scan is not None)
        self.label_button.setEnabled(bool(self._tracer.scan and self.seeds.entries))
        self.along.setEnabled(self._tracer.normals is not None)

    def _paint(self) -> None:
        with self._bench.problems.catching():
            scan = self._bench.loaded
            check_size_to_label(region := scan.own(self._scene.region))
            layer = self._add(Labels(np.zeros(region.shape, np.uint8), name="seeds"), scan, region)
            self.seeds.show_value(layer.name)
            self._scene.viewer.dims.ndisplay, self._layers.selection.active = 2, layer
            layer.brush_size, layer.mode = _BRUSH, "paint"

    def _label(self) -> None:
        with self._bench.problems.catching():
            scan, choice = self._bench.loaded, self._workspace.tracing
            layer = self._layers[self.seeds.value]
            covered = self._region_of(layer, scan)
            if (region := covered.meet(scan.own(self._scene.region))) is None:
                raise BrickpoolError(f"The layer {layer.name} lies outside the region.")
            normals = self._tracer.normals if choice.is_along else None
            seeds = np.array(layer.data[region.inside(covered)])
            room = self._bench.controllers.estimator.room
            query = Walk(
                scan.ref, region, seeds, choice.beta, room, normals.ref if normals else None
            )

            def work(progress: Progress) -> tuple[NDArray[Any], NDArray[np.float32]]:
                walked = self._scene.engine.run(query, progress)
                return walked.labels, walked.probabilities.max(0)

            self.bar.job.start(
                work, partial(self._show, layer, scan, region), "Labelling", "labels, "
            )

    def _region_of(self, layer: Labels, scan: LoadedField) -> Region:
        """Give the voxels of the scan on which a layer lies."""
        if layer.ndim == 3 and not layer.multiscale:
            corners = np.vstack((np.zeros(3), np.diag(layer.data.shape)))
            start, *ends = self._scene.voxels_of(layer, corners) * scan.ratio
            whole = np.vstack((start.round(), start.round() + corners[1:]))
            if np.allclose([start, *ends], whole, atol=0.51) and np.allclose(
                start, whole[0], atol=0.01
            ):
                return Region(triple(whole[0]), triple(whole[0] + layer.data.shape))
        raise BrickpoolError(
            f"The voxels of the layer {layer.name} are not those of {scan.name}. Give it the same "
            "scale and three axes, or press New."
        )

    def _show(
        self, seeds: Labels, scan: LoadedField, region: Region, walked: tuple[NDArray[Any], ...]
    ) -> None:
        labels, probability = walked
        active = self._layers.selection.active
        for each in [e for e in self._layers if self._results.get(e) is seeds]:
            self._layers.remove(each)
        style = {"colormap": "magma", "contrast_limits": (0, 1), "visible": False}
        for layer in (
            Image(probability, name=f"probability of the label ({seeds.name})", **style),
            Labels(labels, name=f"labels ({seeds.name})", opacity=0.35),
        ):
            self._results[layer] = seeds
            if isinstance(layer, Labels):
                layer.editable = False  # the next run replaces it, and would lose the edits
            self._add(layer, scan, region).events.name.connect(self._keep)
        if active in self._layers:
            self._layers.selection.active = active
        count = np.count_nonzero(labels > 0)
        self.bar.job.say(f"Labelled {count:,} voxels. Paint where that is wrong, and press again.")

    def _keep(self, event: Any) -> None:
        """A result that the user renames is theirs to edit, and is never replaced."""
        self._results.pop(event.source, None)
        event.source.editable = True

    def _add(self, layer: Layer, scan: LoadedField, region: Region) -> Any:
        self._places[layer], layer.axis_labels = (scan, region), tuple(scan.facts.axis_names)
        layer.projection_mode = "none"
        self._place(layer)
        return self._scene.viewer.add_layer(layer)

    def _place(self, layer: Layer) -> None:
        scan, region = self._places[layer]
        move(
            layer, scan.world.layer_units, scan.scale, scan.world.position(region.start, scan.ratio)
        )

    def _place_all(self) -> None:
        for layer in [each for each in self._layers if each in self._places]:
            if self._places[layer][0] in self._scene.fields:
                self._place(layer)
