"""The statistic, axis and range of the preview. The Brick pool and Inspect docks each have one."""

from qtpy.QtWidgets import QCheckBox, QWidget

from napari_brickpool.core.region import AXES
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import Choice, ProblemBox, bind, button, column, follow, line
from napari_brickpool.ui.widgets.range_control import RangeControl

OFF, SEVERAL = "none", "several"


class PreviewPanel(QWidget):
    def __init__(self, controllers: Controllers, problems: ProblemBox) -> None:
        super().__init__()
        self._scene, self._problems = controllers.scene, problems
        self._previewer, workspace = controllers.previewer, controllers.workspace
        self.statistic = Choice.of(OFF, *STATISTICS, SEVERAL)
        self.statistic.view().setRowHidden(len(STATISTICS) + 1, True)
        tip = "Turns the viewer too, so that slices and previews line up"
        self.axis = Choice({f"along {name}": axis for axis, name in enumerate(AXES)}, tip)
        tip = "The range follows the slider. Right-click that to set the thickness"
        self.live = bind(QCheckBox("Live", toolTip=tip), workspace, "preview", "is_live")
        self.range = RangeControl(
            "Range", lambda span: workspace.edit("preview", span=span, is_live=False)
        )
        self.bar = JobBar(self._previewer.job)
        self.brightest_button = button("", self._go_to_brightest)
        top = line("Preview", self.statistic, self.axis, self.live)
        column(top, self.range, line(self.bar, self.brightest_button, stretch=0), into=self)
        self.statistic.currentIndexChanged.connect(self._on_statistic_chosen)
        self.axis.currentIndexChanged.connect(self._scene.look_along)
        for signal in (self._previewer.changed, workspace.events.preview):
            follow(self, signal, self._show)
        self._show()

    def _show(self) -> None:
        previewer, names = self._previewer, self._previewer.choice.statistics
        self.setEnabled(bool(previewer.fields))
        self.statistic.show_value(SEVERAL if len(names) > 1 else next(iter(names), OFF))
        self.axis.show_value(previewer.axis)
        self.range.show_span(previewer.choice.span, previewer.bounds)
        self.brightest_button.setVisible((brightest := previewer.brightest) is not None)
        if brightest is not None:
            self.brightest_button.setText(f"Go to {AXES[previewer.axis]} = {brightest:.9g}")
        self._problems.report("preview", previewer.problem)

    def _on_statistic_chosen(self) -> None:
        if (name := self.statistic.value) == SEVERAL:
            return self._show()
        self._scene.workspace.edit("preview", statistics=() if name == OFF else (name,))

    def _go_to_brightest(self) -> None:
        if (index := self._previewer.brightest) is not None and (view := self._scene.viewport):
            view.slide(self._previewer.axis, index)
