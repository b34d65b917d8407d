"""What a figure says about a picture, and how large its pixels are, all from its record."""

from napari_brickpool.analysis.figure_keys import VOXELS
from napari_brickpool.analysis.sharing import without_folders
from napari_brickpool.core.region import AXES, MOVIE_AXES, Region, axis_index, other_axes, triple
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.results import Picture, Record
from napari_brickpool.model.world import MICROMETRES


def dataset_name(record: Record) -> str:
    name = without_folders(record.get("layer") or record.get("source", ""))
    return name + (f", t = {record['t']}" if "t" in record else "")


def subject(picture: Picture) -> str:
    """Say what is shown, as in "gradient magnitude: mean"."""
    record, kind = picture.record, picture.record.get("kind", "")
    if (field := record.get("field", kind)) == kind:
        field = "" if kind == Kind.SCALAR else kind.replace("_", " ")
    field = f"change in {field}" if field and "compared" in record else field
    words = ": ".join(dict.fromkeys(filter(None, (field, picture.title))))
    return words + (", masked" if "where" in record else "")


def unit_of(picture: Picture) -> str:
    return str(picture.record.get("unit", "")).replace("micrometres", MICROMETRES)


def view_of(record: Record) -> tuple[Region, int] | None:
    """Give the region and the axis along which it is seen. A section has neither."""
    if "axis" not in record or "region" not in record:
        return None
    ends = zip(*(span.split(":") for span in record["region"].split(",")), strict=True)
    return Region(*map(triple, ends)), axis_index(record["axis"], MOVIE_AXES)


def place(record: Record) -> list[str]:
    """Say where the picture lies, and which axes run down and across."""
    if (view := view_of(record)) is None:
        thickness = record.get("thickness", 1)
        lines = [record.get("section", "") + f", {thickness} voxels thick" * (thickness > 1)]
        for key, way in (("rows", "down"), ("columns", "across")):
            if (own := record.get(key)) and not own["label"].startswith(way):
                name, _, unit = own["label"].partition(", ")
                first, last = own["first"], own["first"] + own["step"] * (own["pixels"] - 1)
                lines.append(f"{name} {round(first, 1):g} to {round(last, 1):g} {unit} {way}")
        return lines
    (region, axis), names = view, record.get("axes", AXES)
    spans = [f"{name} {low}:{high}" for name, (low, high) in zip(names, region.ends, strict=True)]
    where = f"along {spans[axis]}"
    if region.shape[axis] == 1:
        where = f"{names[axis]} = {region.start[axis]}"
    elif "brightest_index" in record:
        where = f"{names[axis]} = {record['brightest_index']}, of {spans[axis]}"
    where += f", slices {record['slices']}" if "slices" in record else ""
    where += f", µ = {record['mu']:.4g}" if "mu" in record else ""
    rows, columns = other_axes(axis)
    return [where, f"{spans[rows]} down, {spans[columns]} across"]


def pixel_size(record: Record) -> tuple[float | None, float, str] | None:
    """Give a pixel's height, if that is a length, its width and their unit, if it is to scale."""
    if (view := view_of(record)) is not None:
        size, (rows, columns) = record.get("voxel_size_um"), other_axes(view[1])
        sides, unit = (size, MICROMETRES) if size else ((1, 1, 1), VOXELS)
        is_time = record.get("axes", AXES)[rows] not in AXES
        return None if is_time else sides[rows], sides[columns], unit
    if not record.get("columns", {}).get("label", "").endswith(VOXELS):
        return None
    if size := record.get("pixel_size_um"):
        return size[0], size[1], MICROMETRES
    return record["rows"]["step"], record["columns"]["step"], VOXELS
