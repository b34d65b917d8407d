"""`Workspace`: all that the user has chosen in one viewer. It holds no voxels.

Its parts are frozen. To change one, assign a changed copy, which emits that part's event:

    workspace.plane = replace(workspace.plane, tilt=30)

The names here are the keys of a saved `.brickpool.json`, so they must keep their meaning.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from psygnal import EventedModel
from pydantic import AfterValidator, ConfigDict, Field, SkipValidation

from napari_brickpool.core.region import Shape, Span
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.marks import Import, MarkSets
from napari_brickpool.model.positions import POOL_VOXELS
from napari_brickpool.model.results import Colouring, NamedMap
from napari_brickpool.model.sections import MAX_THICKNESS
from napari_brickpool.model.solving import BETA, RHOS, SIGMAS, Scales
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.model.units import TYPED, Constant, Name, Triple
from napari_brickpool.model.voxel_format import LoadOptions
from napari_brickpool.model.world import UNITS, World

Extra = Literal["glyphs", "spacing", "bricks"]
TabName = Literal["plane", "unroll", "surfaces", "line", "points"]
Ranges = tuple[Span, Span, Span]


def _checked(is_sound: Callable[[Any], bool], wanted: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not is_sound(value):
            raise ValueError(f"expected {wanted}")
        return value

    return AfterValidator(check)


def _one_of(names: Collection[str]) -> AfterValidator:
    return _checked(names.__contains__, f"one of {', '.join(names)}")


_Statistic = Annotated[str, _one_of(STATISTICS)]
_Unit = Annotated[str, _one_of((*UNITS, World.unit))]
_Margin = Annotated[float, Field(ge=0)]
_Order = Annotated[Shape, _checked(lambda axes: sorted(axes) == [0, 1, 2], "0, 1 and 2")]
_Limits = Annotated[tuple[float, float], _checked(lambda ends: ends[0] < ends[1], "low, high")]
_Orientation = tuple[Literal["towards", "away"], Literal["down", "up"], Literal["right", "left"]]
_Typed = Annotated[
    dict[Name, tuple[float, ...]],
    _checked(lambda typed: all(map(Name.admits, typed, typed.values())), "positive numbers"),
]


@dataclass(frozen=True)
class FieldChoice:
    source: str
    """The path or address that was opened, or "layer://" and the name of a layer."""
    key: str
    """The field's place within that source."""
    kind: Kind
    is_ticked: bool = True
    is_ct: bool = False
    run: Annotated[int, Field(ge=0)] = 0
    """0 for the first dataset, and 1 for the one that was added beside it."""
    name: str = ""
    """What it was called when it was loaded. The other parts refer to it by this name."""


@dataclass(frozen=True)
class Units:
    typed: _Typed = field(default_factory=dict)
    """Numbers that stand in for the dataset's own. They count the voxels of the frame."""
    positions_in: _Unit | None = None
    """None takes the most physical unit that is known."""

    @property
    def constants(self) -> dict[Name, Constant]:
        return {name: Constant(values, TYPED) for name, values in self.typed.items()}


@dataclass(frozen=True)
class Data:
    fields: tuple[FieldChoice, ...] = ()
    shape: Shape | None = None
    """Of the frame: the voxels that the ranges, and all positions in the workspace, count."""
    ranges: Ranges | None = None
    units: Units = Units()
    no_data: float | Literal["auto"] | None = "auto"
    """The number that means no data in the fields that are plain images."""
    t: Annotated[int, Field(ge=0)] | None = None
    """The time point, if the fields are a series."""
    rounds: bool = False
    """Whether values may be rounded to float32."""

    @property
    def has_two_runs(self) -> bool:
        return len({each.run for each in self.fields if each.is_ticked and not each.is_ct}) > 1

    @property
    def options(self) -> LoadOptions:
        return LoadOptions(self.no_data, self.t, self.rounds)


@dataclass(frozen=True)
class Display:
    colouring: Colouring = Colouring.DIRECTION
    masks_normals: bool = False
    extras: dict[Extra, str] = field(default_factory=dict)
    """The further layers that are switched on, each with the name of its field."""
    frame: str = POOL_VOXELS
    """What the position and the region are shown in, if the dataset knows that frame."""
    has_three_planes: bool = False


@dataclass(frozen=True)
class LayerStyle:
    key: str
    """Which layer it is. The key of a field's layer ends with " | " and the field's name."""
    visible: bool = True
    opacity: Annotated[float, Field(ge=0, le=1)] = 1
    blending: str = "translucent"
    colormap: str | None = None
    contrast_limits: _Limits | None = None
    gamma: Annotated[float, Field(gt=0)] = 1
    interpolation: str = "nearest"
    rendering: str = "mip"
    colours: tuple[tuple[float, float, float, float], ...] = ()
    controls: tuple[float, ...] = ()
    """These two define a colormap that is not one of napari's own."""
    threshold: float | None = None
    """Where the lit 3-D view finds surfaces."""


@dataclass(frozen=True)
class Cutting:
    """The plane that opens up the 3-D view."""

    normal: Annotated[Triple, _checked(any, "a direction")] | None = None
    """It points to the side that is taken away. None is no cut."""
    depth: Annotated[int, Field(ge=0, le=100)] = 50
    """How far the plane lies inside the region, in percent."""


@dataclass(frozen=True)
class View:
    """napari's sliders, camera and layers."""

    position: Triple
    centre: Triple
    pixels_per_voxel: Annotated[float, Field(gt=0)]
    order: _Order = (0, 1, 2)
    """The first is the axis that the viewer looks along."""
    angles: Triple | None = None
    """Of the camera in 3-D. None is a view of one plane."""
    margins: tuple[_Margin, _Margin] = (0, 0)
    """The voxels of a live slab before and behind the slider."""
    is_grid: bool = True
    orientation: _Orientation = ("towards", "down", "right")
    """Where the three axes on screen point."""
    layers: tuple[LayerStyle, ...] = ()
    """From the bottom up."""

    @property
    def styles(self) -> dict[str, LayerStyle]:
        return {each.key: each for each in self.layers}


@dataclass(frozen=True)
class Offset:
    """A map that is subtracted from one field, and the axis and unit that it was chosen for."""

    field: str
    axis: Annotated[int, Field(ge=0, le=2)]
    scale: float
    file: str | None = None
    map: Annotated[SkipValidation[NamedMap | None], Field(exclude=True)] = None
    """It is read from the file if it is None. A layer's map has no file until it is saved."""


@dataclass(frozen=True)
class PreviewChoice:
    statistics: tuple[_Statistic, ...] = ()
    is_live: bool = False
    """Whether it takes the planes around the slider, in place of the region's."""
    slices: str = ""
    mu: Annotated[float, Field(ge=0)] | None = None
    offset: Offset | None = None
    cells: str = ""
    """A list of numbers, or the path of one."""
    dismissed: tuple[str, ...] = ()
    """The keys of the preview's layers that the user has removed."""


@dataclass(frozen=True)
class Inspecting:
    field: str = ""


@dataclass(frozen=True)
class Comparison:
    """The names of the two fields whose difference is shown."""

    a: str
    b: str


@dataclass(frozen=True)
class SectionChoice:
    step: Annotated[float, Field(ge=0)] = 0
    thickness: Annotated[int, Field(ge=1, le=MAX_THICKNESS)] = 1
    statistic: Literal["mean", "max", "sum", "stdev"] = "mean"


@dataclass(frozen=True)
class PlaneChoice(SectionChoice):
    point: Triple | None = None
    is_along_sheet: bool = True
    tilt: Annotated[float, Field(ge=0, le=180)] = 0
    turn: Annotated[float, Field(ge=-90, le=90)] = 0
    size: Annotated[int, Field(ge=2)] = 128


@dataclass(frozen=True)
class UnrollChoice(SectionChoice):
    rows: Literal["radius", "z"] = "radius"
    radius: Annotated[float, Field(ge=0)] = 0
    """0 takes one that suits the scroll."""
    is_rounded: bool = False


@dataclass(frozen=True)
class SurfacesChoice(SectionChoice):
    file: Import = field(default_factory=Import)
    chosen: str | None = None
    by_angle: bool = True
    offset: float = 0


@dataclass(frozen=True)
class PointsChoice:
    counted: Literal["points and surfaces", "points", "surfaces"] = "points and surfaces"
    cell: Annotated[int, Field(ge=1)] = 32


@dataclass(frozen=True)
class Stroke:
    kind: Literal["line", "path", "rectangle", "ellipse", "polygon"]
    points: tuple[Triple, ...]


@dataclass(frozen=True)
class Drawing:
    """The lines that the user drew. They show on any data whose frame has this shape."""

    shape: Shape
    strokes: tuple[Stroke, ...] = ()

    def is_sound(self) -> bool:
        exact = {"line": 2, "rectangle": 4, "ellipse": 4}
        return all(
            len(each.points) == exact.get(each.kind, max(len(each.points), 2))
            for each in self.strokes
        )


_Drawing = Annotated[Drawing, _checked(Drawing.is_sound, "as many points as each stroke needs")]


@dataclass(frozen=True)
class Sheets:
    field: str = ""
    tab: TabName = "plane"


_Sigma = Annotated[float, Field(ge=SIGMAS[0], le=SIGMAS[1])]
_Rho = Annotated[float, Field(ge=RHOS[0], le=RHOS[1])]


@dataclass(frozen=True)
class Tracing:
    """The controls of the Trace dock."""

    field: str = ""
    sigma: _Sigma = Scales.sigma
    rho: _Rho = Scales.rho
    is_live: bool = False
    """Whether the normals of the plane on screen are shown."""
    beta: Annotated[float, Field(ge=0)] = BETA
    is_along: bool = False
    """Whether labels spread more easily along the sheets."""


@dataclass(frozen=True)
class Estimate:
    """The normals that are shown, and the name of the field from which they are estimated."""

    scan: str
    sigma: _Sigma
    rho: _Rho


@dataclass(frozen=True)
class PatchChoice(SectionChoice):
    clicks: tuple[Triple, ...] = ()
    """The first is the patch's middle, and the others are corrections."""
    size: Annotated[int, Field(ge=2)] = 128
    spacing: Annotated[int, Field(ge=1)] = 4
    snaps: bool = True


class Workspace(EventedModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    data: Data = Data()
    """What is loaded."""
    region: Ranges | None = None
    """The part of it that previews, measurements and exports are about. None is all of it."""
    display: Display = Display()
    view: View | None = None
    cutting: Cutting = Cutting()
    preview: PreviewChoice = PreviewChoice()
    inspecting: Inspecting = Inspecting()
    sheets: Sheets = Sheets()
    plane: PlaneChoice = PlaneChoice()
    unroll: UnrollChoice = UnrollChoice()
    surfaces: SurfacesChoice = SurfacesChoice()
    points: PointsChoice = PointsChoice()
    drawings: tuple[_Drawing, ...] = ()
    comparison: Comparison | None = None
    marks: MarkSets = ()
    tracing: Tracing = Tracing()
    estimate: Estimate | None = None
    patch: PatchChoice = PatchChoice()

    # These three are not saved: a workspace reopens what was on screen, on any machine.
    draft: Data = Field(default=Data(), exclude=True)
    """What the Load button would load."""
    device: str = Field(default="auto", exclude=True)
    memory: str = Field(default="", exclude=True)

    @property
    def uses_sheets(self) -> bool:
        is_cut = self.plane.point is not None or self.sheets.tab == "unroll"
        return is_cut or bool(self.drawing or self.surfaces.file.path)

    @property
    def drawing(self) -> Drawing | None:
        """The one on the loaded data."""
        return next((each for each in self.drawings if each.shape == self.data.shape), None)

    def edit(self, part: str, **changes: Any) -> None:
        """Change some values of one part, as in `edit("plane", tilt=30)`."""
        setattr(self, part, replace(getattr(self, part), **changes))

    def with_paths(self, change: Callable[[str], str]) -> "Workspace":
        """Give a copy of the saved parts in which `change` is applied to each path or address."""

        def moved(file: Import) -> Import:
            return replace(file, path=file.path and change(file.path))

        fields = tuple(replace(each, source=change(each.source)) for each in self.data.fields)
        preview, offset = self.preview, self.preview.offset
        if offset is not None and offset.file:
            preview = replace(preview, offset=replace(offset, file=change(offset.file)))
        if any(map(str.isalpha, preview.cells)):
            preview = replace(preview, cells=change(preview.cells.strip()))
        changed = {
            "data": replace(self.data, fields=fields),
            "preview": preview,
            "drawings": (self.drawing,) if self.drawing else (),
            "surfaces": replace(self.surfaces, file=moved(self.surfaces.file)),
            "marks": tuple(replace(each, file=moved(each.file)) for each in self.marks),
        }
        return self._with(changed)

    def with_names(self, names: Mapping[str, str]) -> "Workspace":
        """Give a copy of the saved parts in which fields are renamed, as after their files were."""

        def renamed(text: str) -> str:
            ends = (old for old in names if text == old or text.endswith(f" | {old}"))
            return next((text.removesuffix(old) + names[old] for old in ends), text)

        view, preview, display, pair = self.view, self.preview, self.display, self.comparison
        offset = preview.offset and replace(preview.offset, field=renamed(preview.offset.field))
        dismissed = tuple(map(renamed, preview.dismissed))
        layers = (replace(each, key=renamed(each.key)) for each in (view.layers if view else ()))
        changed = {
            "view": view and replace(view, layers=tuple(layers)),
            "preview": replace(preview, offset=offset, dismissed=dismissed),
            "display": replace(display, extras={k: renamed(v) for k, v in display.extras.items()}),
            "inspecting": replace(self.inspecting, field=renamed(self.inspecting.field)),
            "sheets": replace(self.sheets, field=renamed(self.sheets.field)),
            "comparison": pair and Comparison(renamed(pair.a), renamed(pair.b)),
            "tracing": replace(self.tracing, field=renamed(self.tracing.field)),
            "estimate": self.estimate and replace(self.estimate, scan=renamed(self.estimate.scan)),
        }
        return self._with(changed)

    def without(self, is_unwanted: Callable[[FieldChoice], bool]) -> "Workspace":
        """Give a copy of the saved parts without some fields."""
        fields = tuple(each for each in self.data.fields if not is_unwanted(each))
        return self._with({"data": replace(self.data, fields=fields)})

    def _with(self, changed: dict[str, Any]) -> "Workspace":
        return Workspace.model_construct(**self.saved_parts() | changed)

    def saved_parts(self) -> dict[str, Any]:
        names = (name for name, part in Workspace.model_fields.items() if not part.exclude)
        return {name: getattr(self, name) for name in names}

    @property
    def has_field(self) -> bool:
        """Whether there is something to load. A CT needs a field to align with."""
        fields = self.data.fields
        return any(each.is_ticked for each in fields) and not all(each.is_ct for each in fields)
