"""The last step of the dock: which statistic is shown, and over which planes."""

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QLabel, QWidget

from napari_brickpool.model.positions import in_frame
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    Choice,
    ProblemBox,
    button,
    column,
    follow,
    line,
    number_box,
)

OFF, SEVERAL = "none", "several"


class PreviewPanel(QWidget):
    def __init__(self, controllers: Controllers, problems: ProblemBox) -> None:
        super().__init__()
        self._scene, self._problems = controllers.scene, problems
        self._previewer, workspace = controllers.previewer, controllers.workspace
        self.statistic = Choice.of(OFF, *STATISTICS, SEVERAL, tip="What to compute over the planes")
        self.statistic.view().setRowHidden(len(STATISTICS) + 1, True)
        tip = "Turns the viewer too, so that slices and previews line up"
        self.axis = Choice(tip=tip)
        self.axis.keep_whole()
        tip = "Take the planes around the slider, in place of the region's (Shift+L)"
        self.live = QCheckBox("Live, over", toolTip=tip, clicked=self._on_live)
        self.depth = number_box(1, 99_999, 0, "How many planes a live preview takes")
        self.depth.valueChanged.connect(lambda planes: self._previewer.set_depth(round(planes)))
        self.bar = JobBar(self._previewer.job)
        tip = "Move the slider to the brightest slice"
        self.brightest_button = button("", self._go_to_brightest, tip)
        column(
            line(self.statistic, self.axis, stretch=0),
            line(self.live, self.depth, QLabel("planes around the slider"), stretch=2),
            line(self.bar, self.brightest_button, stretch=0),
            into=self,
        )
        self.statistic.currentIndexChanged.connect(self._on_statistic_chosen)
        self.axis.currentIndexChanged.connect(self._scene.look_along)
        for signal in (self._previewer.changed, workspace.events.preview):
            follow(self, signal, self._show)
        self._show()

    def _show(self) -> None:
        previewer, names = self._previewer, self._previewer.choice.statistics
        self.setEnabled(bool(previewer.fields))
        self.statistic.show_value(SEVERAL if len(names) > 1 else next(iter(names), OFF))
        axes = self._scene.axis_names
        self.axis.offer({f"along {name}": n for n, name in enumerate(axes)}, previewer.axis)
        self.live.setChecked(previewer.choice.is_live)
        if self.depth.value() != previewer.depth:
            with QSignalBlocker(self.depth):
                self.depth.setValue(previewer.depth)
        self.brightest_button.setVisible((brightest := previewer.brightest) is not None)
        if brightest is not None:
            at = in_frame(brightest, self._scene.frame.world)[previewer.axis]
            self.brightest_button.setText(f"Go to {axes[previewer.axis]} = {at:.9g}")
        self._problems.report("preview", previewer.problem)

    def _on_live(self, is_on: bool) -> None:
        names = self._previewer.choice.statistics or ("mean",) * is_on
        self._scene.workspace.edit("preview", is_live=is_on, statistics=names)

    def _on_statistic_chosen(self) -> None:
        if (name := self.statistic.value) == SEVERAL:
            return self._show()
        self._scene.workspace.edit("preview", statistics=() if name == OFF else (name,))

    def _go_to_brightest(self) -> None:
        if (index := self._previewer.brightest) is not None and (view := self._scene.viewport):
            view.slide(self._previewer.axis, index)
