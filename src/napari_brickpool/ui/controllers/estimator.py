"""`Estimator`: it keeps the normals that are estimated from a scan true to the workspace."""

from functools import partial

from psygnal import Signal

from napari_brickpool.model.queries.loading import Loaded
from napari_brickpool.model.queries.solving import EstimateNormals, FillEstimate, Room
from napari_brickpool.model.solving import Scales
from napari_brickpool.model.workspace import Estimate
from napari_brickpool.ui.controllers.planner import forget
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene


class Estimator:
    changed = Signal()

    def __init__(self, scene: Scene) -> None:
        self._scene, self._workspace = scene, scene.workspace
        self.fields: list[LoadedField] = []
        """The normals and their coherence."""
        self.job = scene.job(self._on_problem)
        self._subject: object = None
        self._soon = scene.delay(self._follow, 0)
        for signal in (scene.workspace.events.estimate, scene.fields_changed):
            signal.connect(self._soon.start, max_args=0)
        scene.unloading.connect(self.remove)
        self.job.cancelled.connect(self.remove)

    @property
    def normals(self) -> LoadedField | None:
        return next((each for each in self.fields[:1] if each in self._scene.fields), None)

    @property
    def room(self) -> Room:
        memory = self._workspace.memory.strip() or None
        return Room(tuple(each.id for each in self._scene.fields), memory)

    def start(self, choice: Estimate) -> None:
        """Estimate anew, even if the settings are the same."""
        self._workspace.estimate, self._subject = choice, None
        self._soon.start()

    def remove(self) -> None:
        self._workspace.estimate = None
        self._scene.report("estimate", "")

    def _on_problem(self, problem: str) -> None:
        self._scene.report("estimate", problem)
        if problem and not self.fields:  # the button can then ask for the same again
            self._workspace.estimate = self._subject = None

    def _follow(self) -> None:
        scene, choice = self._scene, self._workspace.estimate
        scan = next((each for each in scene.fields if choice and each.name == choice.scan), None)
        if scan is None or (self.fields and not scene.layers_of(self.fields[0])):
            self._workspace.estimate = choice = None
        if (subject := choice and scan and (choice, scan.ref)) == self._subject:
            return
        self._subject, old, self.fields = subject, self.fields, []
        self.job.drop(self.job.status if choice is None and self.job.status == "Cancelled." else "")
        scene.report("estimate", "")
        for loaded in old:
            scene.remove(loaded)
        if choice and scan:
            self.job.start(
                scene.work(EstimateNormals(scan.ref, Scales(choice.sigma, choice.rho), self.room)),
                partial(self._show, scan),
                "Preparing",
                on_unwanted=partial(forget, scene.engine),
            )
        self.changed.emit()

    def _show(self, scan: LoadedField, made: tuple[Loaded, ...]) -> None:
        scene = self._scene
        self.fields = [LoadedField(scene.engine, facts) for facts in made]
        with scene.editing():
            for loaded in reversed(self.fields):
                loaded.operands = (scan,)
                (layer,) = scene.add(loaded)
                scene.grid.dress(layer, covers_another=True)
                layer.visible = loaded.is_directional  # so that the scan keeps room on the canvas
            for layer in scene.layers_of(scan)[:1]:  # three planes show the selected layer
                scene.viewer.layers.selection.active = layer
        work = scene.work(FillEstimate(*(each.id for each in made)))
        self.job.start(work, self.job.say, "Estimating", "bricks, ")
        self.changed.emit()
