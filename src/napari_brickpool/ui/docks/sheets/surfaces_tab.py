"""Surfaces: their cuts, their ranking, and one of them flattened."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtWidgets import QCheckBox

from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.marks import Import
from napari_brickpool.model.queries.files import Save
from napari_brickpool.model.queries.sheets import Flat, Rank
from napari_brickpool.model.results import Record, Table
from napari_brickpool.model.sections import Cutter
from napari_brickpool.model.statistics import Options
from napari_brickpool.ui.controllers.importer import Importer
from napari_brickpool.ui.docks.exporting import Exporter, Prepared
from napari_brickpool.ui.docks.import_row import FrameRow, PathRow
from napari_brickpool.ui.docks.sheets.ranking_table import RankingTable
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.layers.cuts import SURFACE
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    Dial,
    bind,
    button,
    follow,
    line,
    page,
    show_text,
)

CUTS = "surfaces"


class SurfacesTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        workspace, self._edit = bench.workspace, partial(bench.workspace.edit, "surfaces")
        self._cutter: Cutter | None = None
        self._record: Record = {}
        self.importer = Importer(bench.scene, "surfaces", self)
        self.source = PathRow("surfaces", self._open)
        self.file = FrameRow(
            lambda frame: self._edit(file=replace(self.importer.file, frame=frame))
        )
        self.opening = JobBar(self.importer.job)
        self.table = RankingTable(self._choose)
        self.rank_button = button("Rank", self._rank, "By the angle to the stored normals")
        self.exporter = Exporter(
            bench.scene,
            bench.problems.reporter(ACTION),
            self._prepare_export,
            "Export table…",
            "Write the ranking as CSV",
        )
        tip = "Write the chosen surface for VC3D and the fitter"
        self.save_button, self.saving = (
            button("Save as tifxyz…", self._save, tip),
            bench.bar(self, ACTION),
        )
        tip = "Degrees between the surface and the stored normals"
        self.by_angle = bind(
            QCheckBox("Colour by angle", toolTip=tip), workspace, "surfaces", "by_angle"
        )
        self.offset = Dial("Offset", -64, 64, "Voxels along the surface's normal")
        self.offset.box.setRange(-9999, 9999)
        self.offset.bind(workspace, "surfaces", "offset")
        self.panel = SectionPanel(bench, "surfaces", "Open a surface, or a folder of them.")
        self.ranking = bench.bar(self, "ranking")
        page(
            *(self.source, self.opening, self.file, self.table.widget, self.ranking),
            line(self.rank_button, self.exporter.button, self.save_button),
            *(self.exporter.bar, self.saving, self.by_angle, self.offset, self.panel.controls),
            into=self,
        )
        follow(self, self.importer.changed, self._list)
        follow(self, workspace.events.surfaces, self.refresh)

    def show_values(self) -> None:
        """The user has chosen a field, and so wants to see it in place of the angles."""
        if self.isVisible():
            self._edit(by_angle=False)

    def follow_fields(self) -> None:
        self.by_angle.setEnabled(self._bench.of_kind(Kind.NORMALS) is not None)
        self.importer.follow(self._workspace.surfaces.file)
        self._clear()
        self.importer.place()

    def refresh(self) -> None:
        self.importer.follow((choice := self._workspace.surfaces).file)
        if self._cutter is None or self.importer.imported is None:
            return
        self.table.show(self.table.model.table, choice.chosen)
        (content, placed), name = self.importer.imported, str(self.table.chosen)
        index = list(placed.grids).index(name) if name in placed.grids else -1
        self._bench.overlays.cuts(CUTS).show(self._cutter, index)
        self.save_button.setEnabled(index >= 0)
        if index >= 0 and (layer := self._bench.overlays.get(CUTS)) is not None:
            layer.metadata[SURFACE] = placed.grids[name]
        if self._workspace.sheets.tab != "surfaces":
            return None
        if index < 0:
            return self.panel.clear(content.problems[name])
        normals = self._bench.of_kind(Kind.NORMALS) if choice.by_angle else None
        self.panel.sample(Flat(name, placed.grids[name], choice.offset), normals)

    def _open(self, path: str) -> None:
        """A chosen frame holds for one file. The same path is read again, and none closes it."""
        self.importer.read() if path == self.importer.file.path else self._edit(file=Import(path))

    def _save(self) -> None:
        if (imported := self.importer.imported) and (name := self.table.chosen):
            self._bench.save_surface(self.saving, imported[1].grids[name], name)

    def _clear(self) -> None:
        self._cutter = None
        self.ranking.job.drop()
        for origin in ("ranking", "unreadable"):
            self._bench.problems.report(origin, "")
        for control in (
            self.rank_button,
            self.exporter.button,
            self.save_button,
            self.table.widget,
        ):
            control.setEnabled(False)
        self.panel.clear()

    def _list(self) -> None:
        """Show the surfaces in the order of their files until they are ranked."""
        self._clear()
        self.file.show_for(self.importer)
        show_text(self.source.path, self.importer.file.path)
        self._bench.problems.report("surface file", self.importer.problem)
        if self.importer.imported is None:
            self.table.show({"surface": np.empty(0, object)})
            return self._bench.overlays.cuts(CUTS).hide()
        content, placed = self.importer.imported
        names, self._cutter = list(content.folders), Cutter(list(placed.grids.values()))
        problems = np.array([content.problems.get(name, "") for name in names], object)
        places = dict(zip("zyx", placed.points.T, strict=True))
        self.table.show({"surface": np.array(names, object), "problem": problems} | places)
        self.table.widget.setEnabled(True)
        if first := next(iter(content.problems.values()), ""):
            more = len(content.problems) - 1
            self._bench.problems.report(
                "unreadable", first + f" {more:,} more cannot be read." * bool(more)
            )
        self.rank_button.setEnabled(self._bench.of_kind(Kind.NORMALS) is not None)
        self.refresh()
        self._rank()

    def _rank(self) -> None:
        if self.importer.imported and (normals := self._bench.of_kind(Kind.NORMALS)):
            content, placed = self.importer.imported
            assert placed.frame is not None
            work = self._scene.work(Rank(normals.ref, placed.grids, content.problems, placed.frame))
            self.ranking.job.start(work, self._show_ranking, "Ranking", "surfaces")

    def _show_ranking(self, answer: tuple[Table, Record]) -> None:
        table, self._record = answer
        self.table.show(table)
        self.exporter.button.setEnabled(True)
        self.refresh()

    def _choose(self, row: dict[str, Any]) -> None:
        self._edit(chosen=row["surface"])
        if not math.isnan(row["z"]):
            self._bench.go_to((row["z"], row["y"], row["x"]))

    def _prepare_export(self) -> Prepared:
        return Options((CUTS,), 0), True, partial(Save, self.table.model.table, self._record)
