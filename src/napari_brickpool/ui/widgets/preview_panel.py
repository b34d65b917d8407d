"""The statistic, axis and range of the preview. Each dock has one."""

from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, PushButton

from napari_brickpool.core.region import AXES
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.widgets.controls import ProblemBox, RangeControl, row, tighten
from napari_brickpool.ui.widgets.progress_display import ProgressDisplay

OFF, SEVERAL = "none", "several"


class PreviewPanel:
    def __init__(self, scene: Scene, problems: ProblemBox) -> None:
        self._scene, self._problems = scene, problems
        self._previewer = previewer = scene.previewer
        self._is_streaming = False

        self.statistic = ComboBox(choices=[OFF, *STATISTICS, SEVERAL])
        self.statistic.native.view().setRowHidden(len(STATISTICS) + 1, True)
        self.axis = ComboBox(choices=[(f"along {name}", axis) for axis, name in enumerate(AXES)])
        self.axis.tooltip = "Turns the viewer too, so that slices and previews line up"
        self.live = CheckBox(text="Live")
        self.live.tooltip = "The range follows the slider. Right-click that to set the thickness"
        self.range = RangeControl("Range", self._on_range_edited)
        self.progress = ProgressDisplay()
        self.status = self.progress.status
        self.cancel_button = PushButton(text="Cancel", visible=False)
        self.cancel_button.native.setFixedWidth(56)
        self.brightest_button = PushButton(visible=False)
        rows = [
            row(self.statistic, self.axis, self.live, caption="Preview"),
            self.range.widget,
            row(self.progress.widget, self.cancel_button, self.brightest_button),
        ]
        self.widget: Container[Any] = tighten(Container(widgets=rows, labels=False))

        self.statistic.changed.connect(self._on_statistic_chosen)
        self.axis.changed.connect(scene.look_along)
        self.live.changed.connect(lambda is_live: previewer.choose(is_live=is_live))
        self.cancel_button.clicked.connect(previewer.cancel)
        self.brightest_button.clicked.connect(self._go_to_brightest)
        previewer.changed.add(self.widget.native, self._show)
        previewer.progressed.add(self.widget.native, self.progress.report)
        self._show()

    def _show(self) -> None:
        previewer, choice = self._previewer, self._previewer.choice
        self.widget.enabled = bool(previewer.fields)
        name = SEVERAL if len(choice.statistics) > 1 else next(iter(choice.statistics), OFF)
        shown = (self.statistic, name), (self.axis, previewer.axis), (self.live, choice.is_live)
        for control, value in shown:
            if control.value != value:
                with control.changed.blocked():
                    control.value = value
        if self.range.bounds != previewer.bounds:
            self.range.reset(*previewer.bounds)
        if self.range.value != choice.span:
            self.range.set(*choice.span)
        if previewer.is_streaming and not self._is_streaming:
            self.progress.start("Streaming", "bricks, ")
        elif not previewer.is_streaming:
            self.progress.end(previewer.status)
        self.cancel_button.visible = self._is_streaming = previewer.is_streaming
        brightest = previewer.result.brightest if previewer.result else None
        self.brightest_button.visible = brightest is not None and not previewer.is_streaming
        if brightest is not None:
            self.brightest_button.text = f"Go to {AXES[previewer.axis]} = {brightest:.9g}"
        self._problems.report("preview", previewer.problem)

    def _on_statistic_chosen(self, name: str) -> None:
        if name == SEVERAL:
            self._show()
        else:
            self._previewer.choose(statistics=() if name == OFF else (name,))

    def _on_range_edited(self) -> None:
        self._previewer.choose(is_drag=True, span=self.range.value, is_live=False)

    def _go_to_brightest(self) -> None:
        result, view = self._previewer.result, self._scene.viewport
        if result is not None and result.brightest is not None and view is not None:
            view.slide(result.request.axis, result.brightest)
