"""A section's thickness and step, and its picture."""

from dataclasses import replace
from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QWidget

from napari_brickpool.model.queries.files import Save
from napari_brickpool.model.queries.sheets import Flat, Locate, Oblique, Sample, Sampled, Unrolled
from napari_brickpool.model.sections import MAX_THICKNESS, STATISTICS, Cutter
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Triple
from napari_brickpool.ui.docks.exporting import Exporter, Prepared
from napari_brickpool.ui.docks.sheets.picture_view import PictureView, Pixel
from napari_brickpool.ui.docks.sheets.workbench import GUIDE, Workbench
from napari_brickpool.ui.pacing import REST_MS, Pacer
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    Choice,
    bind,
    button,
    column,
    line,
    narrow,
    note,
    number_box,
)

_DRAG_SECONDS = 0.025


class SectionPanel(QWidget):
    """It is a pane of the main area. Its `controls` go into the dock, and edit the workspace."""

    def __init__(self, bench: Workbench, part: str, hint: str) -> None:
        super().__init__(visible=False)
        self._bench, self._part = bench, part
        self._shown: tuple[Sample, Sampled, str] | None = None
        self._exact: tuple[Sample, str] | None = None
        """What is to be sampled once a drag has ended."""
        self._step = self._area = 1.0
        """The step of the last exact picture, and the area of the last picture in voxels."""
        self._pacer, self._rest = (
            Pacer(_DRAG_SECONDS),
            bench.scene.delay(self._sharpen, REST_MS, self),
        )
        self.thickness = number_box(
            1, MAX_THICKNESS, 0, "Samples along the normal, one voxel apart"
        )
        self.statistic = Choice.of(*STATISTICS, tip="Of the samples along the normal")
        self.statistic.setEnabled(False)
        self.step = number_box(0, 1000, 2, "Voxels from one pixel to the next")
        self.step.setSpecialValueText("auto")
        self.step.setSingleStep(0.25)
        for name in ("thickness", "statistic", "step"):
            bind(getattr(self, name), bench.workspace, part, name)
        choices = line(
            QLabel("Step"),
            self.step,
            QLabel(" Thickness"),
            self.thickness,
            self.statistic,
            stretch=4,
        )
        self.view, self.channel = (
            PictureView(self._describe, self._go_to),
            Choice(tip="The channel that is shown"),
        )
        self.channel.currentIndexChanged.connect(self._draw)
        self.read_out = narrow(QLabel(textFormat=Qt.TextFormat.PlainText))
        report, tip = bench.problems.reporter(ACTION), "Write the picture as TIFF, NumPy or PNG"
        self._pointing, self._going = (
            bench.scene.job(bench.problems.reporter("locating"), self) for _ in range(2)
        )
        self.exporter = Exporter(bench.scene, report, self._prepare_export, "Export…", tip)
        self.keep_button = button(
            "Keep as layer", self._keep, "Copy the picture into a layer of its own"
        )
        self.close_button = button("Close", self.clear, "Give the room back to the canvas")
        # An old picture would pass for the one that was asked for.
        self.bar = bench.bar(self, part, partial(self._show, None))
        self.hint = note(hint)
        self.controls = column(choices, self.channel, self.hint, self.bar)
        foot = line(
            self.read_out, self.keep_button, self.exporter.button, self.close_button, stretch=0
        )
        column(self.view.widget, foot, self.exporter.bar, into=self, stretch=0)
        self.layout().setContentsMargins(4, 0, 4, 2)
        bench.area.add_pane(self)
        self.controls.destroyed.connect(self.deleteLater)
        self._show(None)

    def sample(
        self, section: Oblique | Unrolled | Flat, angles_to: LoadedField | None = None
    ) -> None:
        """Show the chosen field on a section, or the section's angles to some normals."""
        loaded, choice = angles_to or self._bench.loaded, getattr(self._bench.workspace, self._part)
        thickness = 1 if angles_to else choice.thickness
        self.thickness.setEnabled(angles_to is None)
        self.statistic.setEnabled(thickness > 1)
        statistic = "angle" if angles_to else choice.statistic if thickness > 1 else "mean"
        query = Sample(loaded.ref, section, choice.step, thickness, statistic, loaded.colouring)

        # A change that follows another at once is part of a drag, and may be drawn coarsely.
        is_drag, times = self._rest.busy or self.bar.job.busy, 1
        if is_drag and self._shown is not None:
            times = self._pacer.coarseness(round(self._area / self._step**2) * thickness)
        self._exact = (query, loaded.title) if times > 1 else None
        self._start(replace(query, step=self._step * times) if times > 1 else query, loaded.title)
        self._rest.restart()

    def _start(self, query: Sample, title: str) -> None:
        is_coarse = self._exact is not None

        def show(sampled: Sampled) -> None:
            pixels = sampled.rows.pixels * sampled.columns.pixels
            self._pacer.note(
                pixels * query.thickness, self.bar.job.seconds - self._bench.scene.engine.latency
            )
            if not is_coarse:
                self._step = abs(sampled.rows.step)
            self._area = pixels * sampled.rows.step**2
            self._show((query, sampled, title))
            self._rest.restart()  # a slow picture may have held up the hand
            for each in (self.exporter.button, self.keep_button):
                each.setEnabled(not is_coarse)

        self.bar.job.start(self._bench.scene.work(query), show, "Sampling", "rows", is_drag=True)

    def _sharpen(self) -> None:
        exact, self._exact = self._exact, None
        if exact is not None:
            self._start(*exact)

    def clear(self, problem: str = "") -> None:
        self._exact = None
        self.bar.job.drop()
        self._bench.problems.report(self._part, problem)
        self._show(None)

    def _show(self, shown: tuple[Sample, Sampled, str] | None) -> None:
        self._shown, pictures = shown, shown[1].pictures if shown else []
        self.channel.offer({each.title: n for n, each in enumerate(pictures)}, self.channel.value)
        self.channel.setVisible(len(pictures) > 1)
        self.exporter.button.setEnabled(shown is not None)
        self.hint.setHidden(shown is not None)
        self.setHidden(shown is None)
        self._draw()
        if self._bench.workspace.sheets.tab == self._part:
            guide = self._bench.overlays.cuts(GUIDE)
            guide.show(Cutter(shown[1].guides)) if shown and shown[1].guides else guide.hide()

    def _draw(self) -> None:
        if self._shown is None:
            self.view.clear()
        else:
            _, sampled, subject = self._shown
            self.view.show(sampled.pictures[self.channel.value], sampled, subject)
        self._describe(None)

    def _describe(self, pixel: Pixel | None) -> None:
        if self._shown is not None and pixel is not None:
            work = self._bench.scene.work(Locate(self._shown[0], pixel))
            return self._pointing.start(work, partial(self._describe_point, pixel), is_drag=True)
        self._pointing.drop()
        if self._shown is None:
            self.read_out.clear()
            return
        query, sampled, subject = self._shown
        what = f"{query.statistic} of " * (query.thickness > 1)
        what = "angle to the " if query.statistic == "angle" else what
        size = f"{sampled.rows.pixels} x {sampled.columns.pixels} pixels"
        self.read_out.setText(f"{what}{subject}\n{size}, at a step of {sampled.rows.step:.3g}")

    def _describe_point(self, pixel: Pixel, point: Triple) -> None:
        assert self._shown is not None
        if np.isnan(point).any():
            self.read_out.setText("no valid quad\n")
            return
        sampled, frame = self._shown[1], self._bench.scene.frame
        values = sampled.values[..., *pixel].flatten()
        value = f"{', '.join(f'{v:.4g}' for v in values)} {sampled.record['unit']}"
        text = f"x, y, z = {frame.xyz(point, 1)} {frame.name}\n"
        self.read_out.setText(text + ("no data" if np.isnan(values[0]) else value))

    def _go_to(self, pixel: Pixel) -> None:
        if self._shown is not None:
            work = self._bench.scene.work(Locate(self._shown[0], pixel))
            self._going.start(work, self._bench.go_to)

    def _keep(self) -> None:
        assert self._shown is not None
        _, sampled, subject = self._shown
        picture = self.view.as_shown(sampled.pictures[self.channel.value])
        name = f"{sampled.record['section']} | {subject}"
        self._bench.controllers.kept_sections.add(picture, name, sampled.rows.step)

    def _prepare_export(self) -> Prepared:
        assert self._shown is not None
        sampled, pictures = self._shown[1], list(self._shown[1].pictures)
        pictures[self.channel.value] = self.view.as_shown(pictures[self.channel.value])
        return (
            Options((self._part,), 0),
            False,
            partial(Save, sampled.values, sampled.record, pictures=pictures),
        )
