"""Surfaces: their cuts, their ranking, and one of them flattened."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtWidgets import QCheckBox

from napari_brickpool.core.progress import Progress
from napari_brickpool.model.cuts import Cutter
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.positions import Frame
from napari_brickpool.model.records import Record
from napari_brickpool.model.sections import Grid
from napari_brickpool.sheets.checks import spacing, valid_quads
from napari_brickpool.sheets.frames import some_of
from napari_brickpool.sheets.importing import SurfaceFiles, open_surfaces
from napari_brickpool.ui.docks.sheets import jobs
from napari_brickpool.ui.docks.sheets.exporter import Exporter, Save
from napari_brickpool.ui.docks.sheets.import_row import FileKind, ImportRow, Opened
from napari_brickpool.ui.docks.sheets.live_job import LiveJob
from napari_brickpool.ui.docks.sheets.ranking_table import RankingTable
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.tab import Page, Tab
from napari_brickpool.ui.docks.sheets.workbench import Workbench, sampler_of
from napari_brickpool.ui.listeners import Listeners
from napari_brickpool.ui.widgets.dial import Dial
from napari_brickpool.ui.widgets.export_dialog import TABLE_FILES
from napari_brickpool.ui.widgets.layout import button, line

if TYPE_CHECKING:
    from napari_brickpool.model.records import Table
    from napari_brickpool.sheets.flattening import Flattened
    from napari_brickpool.sheets.sampler import Sampler

CUTS = "surfaces"

_HINT = "Open a surface, or a folder of them."


@dataclass(frozen=True)
class Placed:
    """In the frame's voxels."""

    grids: dict[str, Grid]
    cutter: Cutter
    listing: "Table"
    """Stands in for the ranking."""


class SurfacesTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self.placed: Placed | None = None
        self.changed: Listeners[[]] = Listeners()
        """Called when the surfaces that were placed no longer hold."""
        self._record: Record = {}
        self._has_chosen = False
        kind = FileKind("Open", "A tifxyz, or a folder of them", _read, is_folder=True)
        self.source = ImportRow(bench, kind, self._place)
        self.table = RankingTable(self._choose)
        self.rank_button = button("Rank", self._rank, "By the angle to the stored normals")
        self.exporter = Exporter(bench, "surfaces", TABLE_FILES, self._prepare_export)
        self.exporter.button.setText("Export table…")
        tip = "Degrees between the surface and the stored normals"
        self.by_angle = QCheckBox("Colour by angle", checked=True, toolTip=tip)
        self.by_angle.clicked.connect(lambda: self.refresh())
        self.offset = Dial("Offset", -64, 64, self.refresh, "Voxels along the surface's normal")
        self.offset.box.setRange(-9999, 9999)
        self.panel = SectionPanel(bench, "surface", _HINT, self.refresh)
        self._placing = LiveJob("Placing", "", self._show, bench.reporter("placing"))
        self.ranking = LiveJob("Ranking", "surfaces", self._show_ranking, bench.reporter("ranking"))
        self.parts += self.panel, self.source.job, self._placing, self.ranking, self.exporter
        waits = self._placing.widget, self.ranking.widget
        buttons = line(self.by_angle, self.rank_button, self.exporter.button)
        rows = self.source.widget, self.table.widget, *waits, buttons, self.offset.widget
        self.widget = Page(*rows, self.panel.controls, picture=self.panel.picture)
        bench.field.activated.connect(self._on_field_chosen)

    def follow_fields(self) -> None:
        self._clear()
        self.source.follow_fields()
        self.by_angle.setEnabled(self._bench.of_kind(Kind.NORMALS) is not None)

    def refresh(self) -> None:
        if self.placed is None or (name := self.table.chosen) is None:
            return
        grids, cuts = self.placed.grids, self._scene.overlays.cuts(CUTS)
        cuts.show(self.placed.cutter, list(grids).index(name) if name in grids else -1)
        if name not in grids:
            assert self.source.imported is not None
            return self.panel.clear(self.source.imported.opened.content.problems[name])
        normals = self._bench.of_kind(Kind.NORMALS) if self.by_angle.isChecked() else None
        self.panel.sample(partial(_flattened, name, grids[name], self.offset.value), normals)

    def _clear(self) -> None:
        self.placed = None
        for job in (self._placing, self.ranking):
            job.drop()
        for origin in ("placing", "ranking", "unreadable"):
            self._bench.problems.report(origin, "")
        for control in (self.rank_button, self.exporter.button, self.table.widget):
            control.setEnabled(False)
        self.panel.clear()
        self.changed()

    def _place(self) -> None:
        self._clear()
        if (imported := self.source.imported) is None:
            self.table.show({"surface": np.empty(0, object)})
            self._scene.overlays.cuts(CUTS).hide()
        else:
            self._placing.submit(partial(_placed, imported.opened.content, imported.frame))

    def _show(self, placed: Placed) -> None:
        self.placed = placed
        self.table.widget.setEnabled(True)
        self._show_rows(placed.listing)
        if problems := list(filter(None, placed.listing["problem"])):
            more = f" {len(problems) - 1:,} more cannot be read." * (len(problems) > 1)
            self._bench.problems.report("unreadable", problems[0] + more)
        self.rank_button.setEnabled(self._bench.of_kind(Kind.NORMALS) is not None)
        self._rank()

    def _rank(self) -> None:
        imported, normals = self.source.imported, self._bench.of_kind(Kind.NORMALS)
        if imported is not None and normals is not None and self.placed is not None:
            surfaces = self.placed.grids, imported.opened.content.problems, imported.frame
            self.ranking.submit(partial(_ranked, sampler_of(normals), *surfaces))

    def _show_ranking(self, answer: tuple["Table", Record]) -> None:
        table, self._record = answer
        self.exporter.button.setEnabled(True)
        self._show_rows(table)

    def _show_rows(self, table: "Table") -> None:
        self.table.show(table, self.table.chosen if self._has_chosen else None)
        self.refresh()

    def _choose(self, row: dict[str, Any]) -> None:
        self._has_chosen = True
        self.refresh()
        if not math.isnan(row["z"]):
            self._bench.go_to((row["z"], row["y"], row["x"]))

    def _on_field_chosen(self) -> None:
        if self.widget.isVisible():
            self.by_angle.setChecked(False)
            self.refresh()

    def _prepare_export(self) -> Save:
        return partial(jobs.save_table, self.table.model.table, self._record)


def _read(path: str, progress: Progress) -> Opened[SurfaceFiles]:
    files = open_surfaces([path], progress)
    unreadable = f" and {len(files.problems):,} unreadable" if files.problems else ""
    return Opened(files, f"{len(files.grids):,} surface(s){unreadable}", some_of(files.vertices))


def _placed(files: SurfaceFiles, frame: Frame, progress: Progress) -> Placed:
    grids, names = files.in_voxels(frame), list(files.folders)
    places = np.full((len(names), 3), np.nan)
    for index, name in enumerate(names):
        if name in grids and len(points := some_of(grids[name])):
            places[index] = points[np.square(points - points.mean(0)).sum(1).argmin()]
    problems = [files.problems.get(name, "") for name in names]
    listing = {"surface": np.array(names, object), "problem": np.array(problems, object)}
    listing |= dict(zip("zyx", places.T, strict=True))
    return Placed(grids, Cutter(list(grids.values())), listing)


def _ranked(
    normals: "Sampler",
    grids: dict[str, Grid],
    unreadable: dict[str, str],
    frame: Frame,
    progress: Progress,
) -> tuple["Table", Record]:
    from napari_brickpool.sheets.ranking import rank_files

    table = rank_files(normals, grids, unreadable, frame, progress)
    return table, jobs.record_of(normals, "angle")


def _flattened(
    name: str, grid: Grid, offset: float, step_for: jobs.StepFor, device: Any
) -> "Flattened":
    from napari_brickpool.sheets.flattening import Flattened

    quads = valid_quads(grid)
    area = quads.size * math.prod(spacing(grid, quads)) if quads.any() else 0
    return Flattened(grid, offset, step_for(area), device, f"surface {name}")
