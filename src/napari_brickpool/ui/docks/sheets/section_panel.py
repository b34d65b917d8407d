"""A section's thickness and step, and its picture."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QComboBox, QLabel, QSizePolicy

from napari_brickpool.model.positions import format_xyz
from napari_brickpool.model.sections import MAX_THICKNESS, STATISTICS
from napari_brickpool.ui.docks.sheets import jobs
from napari_brickpool.ui.docks.sheets.exporter import Exporter, Save
from napari_brickpool.ui.docks.sheets.live_job import LiveJob
from napari_brickpool.ui.docks.sheets.workbench import Workbench, sampler_of
from napari_brickpool.ui.widgets.dial import number_box
from napari_brickpool.ui.widgets.export_dialog import IMAGE_FILES
from napari_brickpool.ui.widgets.layout import column, line, narrow_choice
from napari_brickpool.ui.widgets.picture_view import PictureView, Pixel

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField


class SectionPanel:
    """`refresh` is called when one of its controls changes."""

    def __init__(self, bench: Workbench, name: str, hint: str, refresh: Callable[[], None]) -> None:
        self._bench, self._name, self._hint = bench, name, hint
        self.sampled: jobs.Sampled | None = None
        tip = "Samples along the normal, one voxel apart"
        self.thickness = number_box(1, MAX_THICKNESS, 1, 0, refresh, tip)
        self.statistic = QComboBox(toolTip="Of the samples along the normal", enabled=False)
        self.statistic.addItems(STATISTICS)
        self.statistic.currentIndexChanged.connect(lambda: refresh())
        self.step = number_box(0, 1000, 0, 2, refresh, "Voxels from one pixel to the next")
        self.step.setSpecialValueText("auto")
        self.step.setSingleStep(0.25)
        self.controls = line(
            "Step", self.step, QLabel(" Thickness"), self.thickness, self.statistic
        )
        self.controls.layout().setStretch(4, 1)

        self.view = PictureView(self._describe, self._go_to)
        self.channel = narrow_choice()
        self.channel.hide()
        self.channel.currentIndexChanged.connect(self._draw)
        self.read_out = QLabel(hint, textFormat=Qt.TextFormat.PlainText)
        self.read_out.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.exporter = Exporter(bench, name, IMAGE_FILES, self._prepare_export)
        self.job = LiveJob("Sampling", "rows", self._show, self._fail)
        foot = line(self.read_out, self.exporter.button)
        foot.layout().setStretch(0, 1)
        self.picture = column(self.channel, self.view.widget, self.job.widget, foot)
        self.picture.layout().setStretch(1, 1)

    @property
    def busy(self) -> bool:
        return self.job.busy or self.exporter.busy

    def sample(self, build: jobs.Builder, angles_to: "LoadedField | None" = None) -> None:
        """The chosen field, or the angles to some normals."""
        loaded = angles_to or self._bench.loaded
        thickness = 1 if angles_to else round(self.thickness.value())
        self.thickness.setEnabled(angles_to is None)
        self.statistic.setEnabled(thickness > 1)
        statistic = self.statistic.currentText() if thickness > 1 else "mean"
        request = jobs.Request(
            build,
            sampler_of(loaded),
            loaded.title,
            self.step.value(),
            thickness,
            "angle" if angles_to else statistic,
            loaded.colouring,
        )
        self.job.submit(partial(jobs.sample_section, request), is_drag=True)

    def clear(self, problem: str = "") -> None:
        self.job.drop()
        self._fail(problem)
        self._show(None)

    def _fail(self, problem: str) -> None:
        """An old picture would pass for the one that was asked for."""
        self._bench.problems.report(self._name, problem)
        if problem:
            self._show(None)

    def _show(self, sampled: jobs.Sampled | None) -> None:
        self.sampled = sampled
        titles = [picture.title for picture in sampled.pictures] if sampled else []
        with QSignalBlocker(self.channel):
            before = self.channel.currentIndex()
            self.channel.clear()
            self.channel.addItems(titles)
            self.channel.setCurrentIndex(before if 0 <= before < len(titles) else 0)
        self.channel.setVisible(len(titles) > 1)
        self.exporter.button.setEnabled(sampled is not None)
        self._draw()

    def _draw(self) -> None:
        if (sampled := self.sampled) is None:
            self.view.clear()
        else:
            picture = sampled.pictures[self.channel.currentIndex()]
            self.view.show(picture, sampled.section, sampled.request.subject)
        self._describe(None)

    def _describe(self, pixel: Pixel | None) -> None:
        if (sampled := self.sampled) is None:
            text = f"{self._hint}\n"
        elif pixel is None:
            request, (height, width) = sampled.request, sampled.section.size
            thick = f"{request.statistic} of " * (request.thickness > 1)
            what = "angle to the " if request.statistic == "angle" else thick
            step = f"{sampled.section.rows.step:.3g}"
            text = f"{what}{request.subject}\n{height} x {width} pixels, at a step of {step}"
        elif np.isnan(point := sampled.point(pixel)).any():
            text = "no valid quad\n"
        else:
            values = sampled.values[..., *pixel].flatten().tolist()
            value = f"{', '.join(f'{v:.4g}' for v in values)} {sampled.record['unit']}"
            text = (
                f"x, y, z = {format_xyz(point, 1)}\n{'no data' if np.isnan(values[0]) else value}"
            )
        self.read_out.setText(text)

    def _go_to(self, pixel: Pixel) -> None:
        if self.sampled is not None:
            self._bench.go_to(self.sampled.point(pixel))

    def _prepare_export(self) -> Save:
        assert self.sampled is not None
        pictures, shown = list(self.sampled.pictures), self.channel.currentIndex()
        pictures[shown] = self.view.as_shown(pictures[shown])
        return partial(jobs.save_section, self.sampled, pictures)
