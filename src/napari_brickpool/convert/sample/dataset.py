"""Write the synthetic scroll, and traces of it in VC3D's formats, to the user's cache."""

import json
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from napari_brickpool.convert.parallel import in_order
from napari_brickpool.convert.sample import synthetic_scan
from napari_brickpool.convert.sample import synthetic_scroll as scroll
from napari_brickpool.convert.sample.synthetic_scroll import Reals
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, silent
from napari_brickpool.core.region import Shape
from napari_brickpool.io.atomic_write import published
from napari_brickpool.io.sidecar.reader import open_sidecar
from napari_brickpool.model.units import OF_POSITIONS, Constant, Constants, Name

_CONSTANTS = {
    Name.FIT_VOXEL: 9.6,
    Name.FIT_SCALE: scroll.FIT_SCALE,
    Name.BASE_SCALE: 4,
    Name.FACTOR: 1 / 4,
    Name.ENCODE_SCALE: scroll.DENSITY_SCALE,
}
_CACHE_NAMES = {1: "synthetic-scroll-2", 2: "second-run-1"}
_SCAN = "synthetic-scan-1/synthetic_scan.respool"
"""Increase the numbers whenever the formula changes, so that old caches are not used."""
_STEMS = {1: "synthetic_scroll", 2: "second_run"}
_SIDECARS = {"nx.respool_g0_pair": ("nx", "ny"), "grad_mag.respool_g0": ("grad_mag",)}


def write_scroll(
    folder: Path, progress: Progress = silent, shape: Shape = scroll.SHAPE, run: int = 1
) -> None:
    """Write whichever of a run's two sidecars `folder` lacks."""
    sidecars = {f"{_STEMS[run]}_{ending}": names for ending, names in _SIDECARS.items()}
    missing = [name for name in sidecars if not (folder / name).exists()]
    if not missing:
        return
    stored = np.empty((3, *shape), np.uint8)
    _fill(stored, scroll.plane, progress, "scroll")
    scroll.plant(stored, run)
    channels = dict(zip(("nx", "ny", "grad_mag"), stored, strict=True))
    for name in missing:
        _write_sidecar(folder / name, {each: channels[each] for each in sidecars[name]})


def _fill(
    stored: NDArray[np.uint8],
    plane: Callable[[int, Reals, Reals], NDArray[np.uint8]],
    progress: Progress,
    name: str,
) -> None:
    """Compute each plane from its z, y and x, on all cores."""
    depth = stored.shape[-3]
    y, x = (np.arange(side, dtype=np.float32) for side in stored.shape[-2:])
    planes = in_order(lambda z: plane(z, y[:, None], x), range(depth), stored.nbytes // depth)
    with closing(planes):
        for z, values in enumerate(planes):
            stored[..., z, :, :] = values
            progress(z + 1, depth, f"planes of the synthetic {name}")


def _write_sidecar(path: Path, channels: dict[str, NDArray[np.uint8]]) -> None:
    # Imported late, so that the dock need not wait for tensorstore.
    from napari_brickpool.convert.pack.jobs import run_jobs
    from napari_brickpool.convert.pack.planning import PackRequest, plan

    known = [*OF_POSITIONS, *(_CONSTANTS if "grad_mag" in channels else ())]
    constants = {n: Constant((v,), "the sample") for n, v in _CONSTANTS.items() if n in known}
    request = PackRequest(
        sources=list(channels.values()),
        out=path,
        names=list(channels),
        no_data=0,
        constants=Constants(constants),
    )
    try:
        run_jobs(plan(request, silent)[1], False, silent)
    except BrickpoolError:
        if not path.exists():
            raise
        open_sidecar(path)  # another process was quicker


def demo_scan(*, progress: Progress | None = None) -> Path:
    """Return a sidecar with a synthetic CT scan of the sample, and write it on first use.

    It lies in a folder of its own, as the scan of a scroll that has no fields yet.

    Example:
        >>> import napari_brickpool as bp
        >>> bp.load(bp.demo_scan()).shape
        (192, 448, 576)
    """
    if not (path := user_cache_path("napari-brickpool") / _SCAN).exists():
        stored = np.empty(scroll.SHAPE, np.uint8)
        _fill(stored, synthetic_scan.plane, progress or silent, "scan")
        _write_sidecar(path, {"scan": stored})
    return path


def demo_folder(*, run: int = 1, progress: Progress | None = None) -> Path:
    """Return the sample dataset's folder in the user's cache, and write it on first use.

    It holds the "normals" and "grad_mag" of a synthetic scroll of 192 x 448 x 576 voxels, and a
    folder `traces` of surfaces, points and an umbilicus. `progress` is as for `load`.
    With `run=2` it is another folder, with a second run of the two fields to `compare` with.

    Example:
        >>> import napari_brickpool as bp
        >>> bp.load(bp.demo_folder(), field="grad_mag").shape
        (192, 448, 576)
    """
    if run not in tuple(_STEMS):
        raise BrickpoolError(f"The sample has no run {run!r:.80}. Give 1 or 2.")
    folder = user_cache_path("napari-brickpool") / _CACHE_NAMES[run]
    write_scroll(folder, progress or silent, run=run)
    if run == 1:
        write_traces(folder)
    return folder


def _patches() -> dict[str, Reals]:
    """Make four patches in pool voxels. One jumps to the next sheet, and one cuts across all."""
    z, along = np.meshgrid(np.linspace(8, 184, 45), np.linspace(0, 1, 121), indexing="ij")
    jump = np.clip((along - 0.4 - (z - 96) / 900) * 6, 0, 1)
    jump = jump * jump * (3 - 2 * jump)
    found = {
        "inner-sheet": scroll.on_sheet(z, 2.1 + 0.9 * along),
        "outer-sheet": scroll.on_sheet(z, 7.55 + 0.4 * along),
        "jumps-sheets": scroll.on_sheet(z, 5.05 + 0.4 * along, jump),
        "cuts-across": scroll.on_sheet(z, 2.52 + 0.04 * along, 6 * along),
    }
    found["outer-sheet"][30:38, 20:34] = np.nan
    return found


def write_traces(folder: Path) -> None:
    if (target := folder / "traces").exists():
        return
    try:
        with published(target) as draft:
            draft.mkdir()
            for name, grid in _patches().items():
                _write_tifxyz(draft / "patches" / name, grid * scroll.FIT_SCALE)
            axis = scroll.axis_at(np.linspace(0, scroll.SHAPE[0] - 1, 17)) * scroll.FIT_SCALE
            points = [dict(zip("zyx", point, strict=True)) for point in axis.tolist()]
            (draft / "umbilicus.json").write_text(json.dumps({"control_points": points}, indent=1))
            (draft / "points.json").write_text(json.dumps(_collections(), indent=1))
    except BrickpoolError:
        if not target.exists():  # else another process was quicker
            raise


def _write_tifxyz(folder: Path, grid: Reals) -> None:
    import tifffile

    folder.mkdir(parents=True)
    for name, values in zip("zyx", np.moveaxis(np.nan_to_num(grid, nan=-1), -1, 0), strict=True):
        tifffile.imwrite(folder / f"{name}.tif", values.astype(np.float32))
    scale = [1 / np.nanmedian(np.linalg.norm(np.diff(grid, axis=n), axis=-1)) for n in (1, 0)]
    (folder / "meta.json").write_text(json.dumps({"format": "tifxyz", "scale": scale}))


def _collections() -> dict[str, object]:
    """Make point collections on three windings, on one side of the scroll only."""
    z, along = np.meshgrid(np.arange(16.0, 192, 16), np.linspace(-0.2, 0.2, 15))
    collections = {}
    for turn, colour in ((4, (1, 1, 1)), (6, (0, 1, 1)), (8, (0.2, 1, 0.2))):
        zyx = scroll.on_sheet(z, turn + along).reshape(-1, 3) * scroll.FIT_SCALE
        points = {n: {"p": p[::-1], "wind_a": turn} for n, p in enumerate(zyx.round(2).tolist())}
        collections[turn] = {"name": f"winding {turn}", "color": colour, "points": points}
    return {"vc_pointcollections_json_version": "1", "collections": collections}
