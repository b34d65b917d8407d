"""Estimate normals: live on the plane on screen, and then for all that is loaded."""

from functools import partial

import numpy as np
from napari.layers import Image
from numpy.typing import NDArray
from qtpy.QtWidgets import QCheckBox

from napari_brickpool.core.region import Region, triple
from napari_brickpool.model.queries.sidecars import Pack, Packed
from napari_brickpool.model.queries.solving import ColourNormals
from napari_brickpool.model.solving import RHOS, SIGMAS, Scales
from napari_brickpool.model.workspace import Estimate
from napari_brickpool.ui.docks.exporting import ask_for_folder
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.napari_internals import replace_pixels
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import ACTION, Dial, bind, button, column, follow, line, note

LIVE = "normals of this plane"
_WIDEST = 1280
"""A live plane takes at most this many voxels each way, around the middle of the view."""
_REST_MS = 15


class NormalsStep(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        workspace, scene = bench.workspace, bench.scene
        self._estimator, self._tracer = bench.controllers.estimator, bench.controllers.tracer
        self._asked: ColourNormals | None = None
        tip = "The blur before gradients are taken, in voxels. Keep it under a sheet's thickness"
        self.sigma = Dial("Sigma", *SIGMAS, tip, has_tenths=True)
        tip = "The radius over which directions are averaged, in voxels. More is smoother"
        self.rho = Dial("Rho", *RHOS, tip, has_tenths=True)
        for name in ("sigma", "rho"):
            getattr(self, name).bind(workspace, "tracing", name, is_live=True)
        tip = "Colour the plane on screen by its normals, as you move the sliders"
        self.live = bind(
            QCheckBox("Try on this plane", toolTip=tip), workspace, "tracing", "is_live"
        )
        tip = "Estimate the normals of all that is loaded, and how clear each one is"
        self.estimate_button = button("Estimate", self._estimate, tip)
        self.save_button = button(
            "Save…", self._save, "Write the normals as a sidecar for the fitter"
        )
        self.hint, self.bar = note(), JobBar(self._estimator.job)
        self.trying, self.saving = bench.bar(self, "live", self._hide), bench.bar(self, ACTION)
        buttons = line(self.live, self.estimate_button, self.save_button, stretch=0)
        bars = self.trying, self.bar, self.saving
        column(self.hint, self.sigma, self.rho, buttons, *bars, into=self)
        self._rest = scene.delay(self._try, _REST_MS, self)
        for signal in (scene.looked, workspace.events.display):
            follow(self, signal, self._rest.start)
        follow(self, self._estimator.changed, self.refresh)
        self.destroyed.connect(partial(bench.overlays.remove, LIVE))

    def refresh(self) -> None:
        scan, normals = self._tracer.scan, self._tracer.normals
        for control in (self.sigma, self.rho, self.live, self.estimate_button):
            control.setEnabled(scan is not None)
        self.save_button.setEnabled(self._estimator.normals is not None)
        is_given = normals is not None and not normals.operands
        self.hint.setText(f"The steps below use {normals.name}." if normals and is_given else "")
        self._rest.start()

    def _estimate(self) -> None:
        if (scan := self._tracer.scan) is not None:
            choice = self._workspace.tracing
            self._workspace.edit("tracing", is_live=False)
            self._estimator.start(Estimate(scan.name, choice.sigma, choice.rho))

    def _save(self) -> None:
        normals = self._estimator.normals
        if normals and (to := ask_for_folder(self, "Save as a sidecar", "normals.respool")):
            options = {"out": to.path, "force": to.force}
            work = self._scene.work(Pack(normals.id, options, normals.constants))
            self.saving.job.start(work, self._on_saved, "Saving", "bricks, ")

    def _on_saved(self, packed: Packed) -> None:
        self.saving.job.say(" ".join((packed.summary, *packed.problems)))

    def _try(self) -> None:
        choice, scan, view = self._workspace.tracing, self._tracer.scan, self._scene.viewport
        if self._asked and self._bench.overlays.get(LIVE) is None and not self.trying.job.busy:
            self._asked = None  # the user has deleted the layer
            return self._workspace.edit("tracing", is_live=False)
        seen = choice.is_live and scan and view and view.is_flat and view.in_view(scan.region)
        if not (seen and scan and view):
            return self._hide()
        own = scan.own(seen)
        middle = np.add(own.start, own.stop) // 2
        plane = round(view.sliders[view.axis] * scan.ratio[view.axis])
        most = Region(triple(middle - _WIDEST // 2), triple(middle + _WIDEST // 2))
        if (region := own.meet(most.along(view.axis, plane, plane + 1))) is None:
            return self._hide()
        scales, room = Scales(choice.sigma, choice.rho), self._estimator.room
        query = ColourNormals(scan.ref, scales, room, region, self._workspace.display.colouring)
        if query != self._asked:
            self._asked, show = query, partial(self._show, scan, region)
            self.trying.job.start(
                self._scene.work(query), show, "Estimating", "parts", is_drag=True
            )

    def _show(self, scan: LoadedField, region: Region, rgba: NDArray[np.uint8]) -> None:
        overlays, steps = self._bench.overlays, np.divide(1, scan.ratio)
        place = {"step": steps, "first": steps * region.start}
        if (layer := overlays.get(LIVE)) is None:
            layer = Image(rgba, name=LIVE, rgb=True, opacity=0.5, projection_mode="none")
            return overlays.put(LIVE, layer, **place)
        replace_pixels(self._scene.viewer, layer, rgba)
        overlays.move(LIVE, **place)

    def _hide(self) -> None:
        self._asked = None
        self.trying.job.drop()
        self._bench.overlays.remove(LIVE)
