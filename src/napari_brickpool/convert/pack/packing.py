"""`pack`: write arrays, stores or a dataset as sidecars."""

import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from napari_brickpool.convert.pack.jobs import lost_zeros, run_jobs
from napari_brickpool.convert.pack.planning import PackRequest, plan, problems_of
from napari_brickpool.core.progress import Progress, cancellable, interruptible
from napari_brickpool.core.region import Roi
from napari_brickpool.io.paths import PathLike
from napari_brickpool.model.voxel_format import NoData


def pack(
    sources: Any,
    out: PathLike | None = None,
    *,
    brick: int | Sequence[int] | None = None,
    roi: Roi = None,
    mask: Any = None,
    window: Sequence[float] | str | None = None,
    no_data: NoData = "auto",
    t: int | None = None,
    dtype: DTypeLike | None = None,
    level: str | int | None = None,
    names: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
    layout: str = "usual",
    force: bool = False,
    scheduler: str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Path:
    """Pack arrays or stores into sidecars. Each appears whole or not at all.

    uint8 gives a byte sidecar, in which 0 is no data. A warning says how many voxels that was.
    Other types are kept exactly, in a wide sidecar, and so is uint8 with `no_data=None`.

    Args:
        sources: `(z, y, x)` or `(C, z, y, x)` arrays, paths or fields, whose channels go into one
            sidecar. Or one dataset folder or manifest, which gives a sidecar for each field.
        out: The sidecar; for a dataset, the folder that gets them. None is beside the stores.
        brick: The brick's side, or its z, y, x shape. None is 32.
        roi: Only this part is packed. Shape and coordinates stay those of the whole array.
            It needs `out`.
        mask: A CT volume. Voxels at which it is 0 are dropped.
        window: Pack into bytes, of which 1 and 255 stand for these two values. A warning gives
            the share of the values that it clipped, if there are any.
        no_data: The number that means no data, or None for none. "auto" is 0 for bytes and under
            a mask of integers, and else the source's own.
        t, dtype: As for `load`.
        level: The path of a level in multiscale stores. None is the manifest's, or the finest.
        names: One for each channel. "nx" and "ny", "grad_mag" or "surf_sdt" mark the field's kind.
        fields: Those of a dataset to pack, such as "normals" and "grad_mag". None is all.
        layout: "cache" names a dataset's sidecars as the fitter's cache at `out` does.
        force: Replace existing sidecars.
        scheduler: The address of a Dask scheduler, whose workers then read the sources.
        progress: Called with bricks looked at, bricks in all and a line of detail.
        cancel: Set it from any thread to end the pack with `Cancelled`.

    Returns:
        The sidecar, or the folder that holds a dataset's sidecars.

    Example:
        >>> import numpy as np, napari_brickpool as bp
        >>> bp.load(bp.pack([np.ones((40, 50, 60), np.uint8)], "ones.respool")).shape
        (40, 50, 60)
    """
    request = PackRequest(
        sources=sources,
        out=out,
        brick=brick,
        roi=roi,
        mask=mask,
        window=window,
        no_data=no_data,
        t=t,
        dtype=dtype,
        level=level,
        names=names,
        fields=fields,
        layout=layout,
        force=force,
    )
    place, jobs = interruptible(cancel, plan, request, cancellable(None, cancel, "Packing"))
    for problem in problems_of(jobs):
        warnings.warn(problem, stacklevel=2)
    report = cancellable(progress, cancel, "Packing")
    notes = interruptible(cancel, run_jobs, jobs, force, report, scheduler)
    for job, noted in zip(jobs, notes, strict=True):
        if zeros := lost_zeros(noted):
            warnings.warn(f"{job.out}: {zeros}", stacklevel=2)
        if noted.clipped:
            text = f"{job.out} has {noted.clipping} by the window {job.recipe.window}."
            warnings.warn(text, stacklevel=2)
    return place
