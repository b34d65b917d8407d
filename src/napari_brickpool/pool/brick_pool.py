"""`BrickPool`: a region of a sparse array, on a device."""

import threading
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Roi, Shape, Slices, format_shape
from napari_brickpool.core.sizes import format_size
from napari_brickpool.kernels.interface import Decoding
from napari_brickpool.model.index_lists import Picked
from napari_brickpool.model.statistics import Options, check_statistics
from napari_brickpool.pool.offsets import Cells, Map
from napari_brickpool.pool.statistics import Previews, needs
from napari_brickpool.pool.storage import Storage


class BrickPool:
    """The stored values of a sparse `(C, z, y, x)` array, on a device. Make one with `load`.

    Coordinates are z, y, x voxels of the whole array. Results are new tensors on `device`.
    Methods may be called from several threads. A call under way survives `close` if the pool is
    resident, and may raise if it is paged.

    Example:
        >>> import napari_brickpool as bp
        >>> pool = bp.load(bp.demo_folder(), field="normals")
        >>> pool.gather([[96, 224, 400]]).shape, pool.preview("max", axis="z").shape
        (torch.Size([1, 2]), torch.Size([2, 448, 576]))
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        """The pool's implementation. It is internal to this package, and may change."""

    @property
    def shape(self) -> Shape:
        """The z, y, x shape of the whole array, not only of the loaded region."""
        return self.storage.source.shape

    @property
    def roi(self) -> Slices:
        """The loaded region, as z, y, x slices."""
        return self.storage.region.slices

    @property
    def channels(self) -> int:
        return self.storage.source.channels

    @property
    def dtype(self) -> torch.dtype:
        """The type of the stored values: torch.uint8, uint16, int16 or float32."""
        dtype: torch.dtype = getattr(torch, self.storage.format.dtype)
        return dtype

    @property
    def no_data(self) -> float | None:
        """The number that means no data, or None if there is none. NaN is always no data."""
        return self.storage.format.no_data

    @property
    def device(self) -> torch.device:
        return self.storage.device

    @property
    def backend(self) -> str:
        """The name of the kernels in use: "triton", "numba" or "torch"."""
        return self.storage.choice.name

    @property
    def nbytes(self) -> int:
        """The device memory that the slots and the page table take. It is 0 once closed."""
        return self.storage.nbytes

    @property
    def resident(self) -> bool:
        """Whether all bricks of the region are on the device. If not, they load when needed."""
        return self.storage.is_resident

    @property
    def closed(self) -> bool:
        return self.storage.is_closed

    def gather(self, zyx: ArrayLike | Tensor, *, check: bool = True) -> Tensor:
        """Look up `(..., 3)` integer z, y, x points, and return their `(..., C)` stored values.

        A point outside the loaded region raises. With `check=False` it gives the fill value,
        usually 0, and a resident pool then never waits for the device.
        """
        return self.storage.gather(zyx, check=check)

    def sample(self, zyx: ArrayLike | Tensor) -> Tensor:
        """Interpolate the values trilinearly at `(..., 3)` positions, giving `(..., C)` float32.

        Corners with no data or outside the array drop out, and the other weights renormalise. A
        sample is NaN where under half the weight is left, where a coordinate is not finite, and
        past the loaded region. A resident pool never waits for the device.

        Positions that require gradients get them, as from `grid_sample`. A sample that is NaN
        passes on a gradient of 0. The pool must stay open until `backward` has run.
        """
        return self.storage.sample(zyx, Decoding(), self.storage.format)

    def read(self, roi: Roi = None) -> Tensor:
        """Read `(C, dz, dy, dx)`. Slices may step, and open ends are the loaded region's."""
        return self.storage.read(roi)

    def preview(
        self,
        statistic: str,
        *,
        axis: int | str = 0,
        roi: Roi = None,
        skip_no_data: bool = True,
        where: "BrickPool | None" = None,
        slices: Picked | None = None,
        offset: Map | None = None,
        cells: Cells | None = None,
        mu: float | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Tensor:
        """Compute a statistic of the stored values along `axis`, as `(C, H, W)`.

        "max", "min" and "brightest" have the pool's type. "sum" is int64, or float64 for floats,
        and "count" is int32. "radiograph", "mean" and "stdev" are float32, and the last two NaN
        with no valid voxel.

        Args:
            axis: 0, 1 or 2, or "z", "y" or "x", or a movie's "t". H and W are the other two.
            roi: Up to three z, y, x slices. None is the loaded region.
            skip_no_data: If False, voxels with no data count as zeros.
            where: Voxels at which this pool has no data are always skipped. If it has no number
                for no data, those at which it is 0 are skipped too.
            slices: Only these indices along the axis, such as "0:500:4" or "3, 7, 20-40".
            offset: An `(H, W)` or `(K, H, W)` map, or its file, to subtract from valid voxels.
                The result is then float32, and NaN where nothing is valid.
            cells: For each slice, which of the K maps is its own.
            mu: A radiograph is exp(-mu x sum). None takes 1 / the mean size of the sums.
            progress, cancel: As for `load`. They count only while bricks are streamed.
        """
        names = check_statistics([statistic])
        options = Options(
            names, self.storage.axis_index(axis), skip_no_data, slices, offset, cells, mu
        )
        report = cancellable(progress, cancel, "The preview")
        with self.storage.sweeping(roi, storage_of(where), report) as sweep:
            previews = Previews(sweep, options, needs(names), Decoding())
        return previews.stored(statistic) if offset is None else previews.corrected(statistic)

    def close(self) -> None:
        """Free the device memory. Earlier results stay valid."""
        self.storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{format_size(self.nbytes)} on {self.storage.device}"
        state += "" if self.closed or self.resident else ", paged"
        return (
            f"<BrickPool {self.storage.source.path.name}: {self.storage.region} of "
            f"{format_shape(self.shape)}, {self.channels} channel(s) of "
            f"{self.storage.format.dtype}, {state}>"
        )


def storage_of(where: BrickPool | None) -> Storage | None:
    """Check the `where` argument of a public function."""
    if not isinstance(where, BrickPool | None):
        raise BrickpoolError(f"`where` is a {type(where).__name__}. Give a pool from `load`.")
    return None if where is None else where.storage
