"""What all tabs work with: the scene, the chosen field and the box for problems."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.positions import format_xyz
from napari_brickpool.model.units import Triple
from napari_brickpool.sheets.frames import Setting
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.widgets.controls import ProblemBox, note
from napari_brickpool.ui.widgets.field_choice import FieldChoice
from napari_brickpool.ui.widgets.layout import reported

if TYPE_CHECKING:
    from napari_brickpool.sheets.sampler import Sampler
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

GUIDE = "section"
"""The layer that shows where the plane or the unrolled view lies."""


class Workbench(FieldChoice):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.problems, self.said = ProblemBox(), note()
        self.said.visible = False

    @property
    def region(self) -> Region:
        return self.loaded.region

    @property
    def setting(self) -> Setting:
        first = self.scene.main_fields[0]
        return Setting(first.placement, first.region, self.scene.constants)

    def of_kind(self, kind: Kind) -> "LoadedField | None":
        """The chosen field if it is one, and else the first."""
        fields = (self.loaded, *self._fields) if self._fields else ()
        return next((each for each in fields if each.field.kind is kind), None)

    def reporter(self, origin: str) -> Callable[[str], None]:
        return lambda problem: self.problems.report(origin, problem)

    def go_to(self, point: Triple) -> None:
        with reported(self.problems):
            if not np.isfinite(point).all():
                raise BrickpoolError("There is no valid quad there.")
            if not self.region.covers(Region.cell(np.round(np.clip(point, -1, 2**31)).tolist())):
                raise BrickpoolError(
                    f"x, y, z = {format_xyz(point, 0)} is outside the loaded region "
                    f"({self.region})."
                )
            if (view := self.scene.viewport) is not None:
                view.go_to(point)


def sampler_of(loaded: "LoadedField") -> "Sampler":
    """For points in the frame, with the field's units and mask as they are now."""
    from napari_brickpool.sheets.sampler import Sampler

    return Sampler(loaded.field, loaded.where, loaded.placement.ratio)
