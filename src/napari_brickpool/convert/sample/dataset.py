"""Write the synthetic scroll as a dataset in the user's cache."""

from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from napari_brickpool.convert.sample.synthetic_scroll import (
    DENSITY_SCALE,
    FIT_SCALE,
    GAP,
    SEAM,
    SEAM_STEP,
    SHAPE,
    encode,
    truth,
)
from napari_brickpool.convert.sample.traces import write_traces
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, silent
from napari_brickpool.core.region import Shape
from napari_brickpool.io.sidecar.reader import open_sidecar
from napari_brickpool.model.units import OF_POSITIONS, Constant, Constants, Name

_CONSTANTS = {
    Name.FIT_VOXEL: 9.6,
    Name.FIT_SCALE: FIT_SCALE,
    Name.BASE_SCALE: 4,
    Name.FACTOR: 1 / 4,
    Name.ENCODE_SCALE: DENSITY_SCALE,
}
_CACHE_NAME = "synthetic-scroll-2"
"""Number it anew when the formula changes."""
_SIDECARS = {
    "synthetic_scroll_nx.respool_g0_pair": ("nx", "ny"),
    "synthetic_scroll_grad_mag.respool_g0": ("grad_mag",),
}


def write_scroll(folder: Path, progress: Progress = silent, shape: Shape = SHAPE) -> None:
    """Write whichever of the two sidecars `folder` lacks."""
    missing = [name for name in _SIDECARS if not (folder / name).exists()]
    if not missing:
        return
    # Imported late, so that the dock need not wait for tensorstore.
    from napari_brickpool.convert.pack.jobs import run_jobs
    from napari_brickpool.convert.pack.planning import PackRequest, plan

    planes, y, x = (np.arange(side, dtype=np.float32) for side in shape)
    stored = np.empty((3, *shape), np.uint8)
    for index, z in enumerate(planes[:, None, None]):
        stored[:, index] = encode(truth(z, y[:, None], x))
        progress(index + 1, len(planes), "planes of the synthetic scroll")
    stored[:, *GAP] = 0
    stored[2][SEAM] += (stored[2][SEAM] > 0) * np.uint8(SEAM_STEP)
    channels = dict(zip(("nx", "ny", "grad_mag"), stored, strict=True))
    for name in missing:
        names = _SIDECARS[name]
        known = [*OF_POSITIONS, *(_CONSTANTS if "grad_mag" in names else ())]
        constants = {n: Constant((v,), "the sample") for n, v in _CONSTANTS.items() if n in known}
        sources = [channels[each] for each in names]
        request = PackRequest(
            sources=sources, out=folder / name, names=names, constants=Constants(constants)
        )
        try:
            run_jobs(plan(request, silent)[1], False, silent)
        except BrickpoolError:
            if not (folder / name).exists():
                raise
            open_sidecar(folder / name)  # another process was quicker


def demo_folder(*, progress: Progress | None = None) -> Path:
    """The sample's sidecars and `traces` in the user's cache, made on first use."""
    folder = user_cache_path("napari-brickpool") / _CACHE_NAME
    write_scroll(folder, progress or silent)
    write_traces(folder)
    return folder
