"""From a back end's totals to the statistics of stored bytes."""

import torch
from torch import Tensor

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.kernels.interface import Totals, Want

NEEDS = {
    "max": Want.MAXIMUM,
    "mean": Want.TOTAL | Want.COUNT,
    "sum": Want.TOTAL,
    "stdev": Want.TOTAL | Want.SQUARES | Want.COUNT,
    "count": Want.COUNT,
}


def check_statistic(name: str) -> None:
    if not isinstance(name, str) or name not in NEEDS:
        raise BrickpoolError(f"There is no statistic {name!r}. Use one of: {', '.join(NEEDS)}.")


def finish(statistic: str, totals: Totals, channels: int) -> Tensor:
    """`(C, H, W)`, in the type that the reference gives for `statistic`."""
    if statistic == "max":
        return totals.maximum
    if statistic == "sum":
        return totals.total.long()
    if statistic == "count":
        return totals.count.repeat(channels, 1, 1)
    return unrounded(statistic, totals).float()


def unrounded(statistic: str, totals: Totals) -> Tensor:
    """A new tensor of the device's widest floats. With no valid voxel, 0 / 0 gives NaN."""
    real = torch.float32 if totals.count.is_mps else torch.float64
    if statistic == "max":
        return totals.maximum.to(real)
    if statistic == "sum":
        return totals.total.to(real)
    if statistic == "mean":
        return totals.total.to(real).div_(totals.count)
    # count² x variance, exact in int64 for any axis within the limit, so a constant gives 0.
    total = totals.total.long()
    scatter = totals.squares.to(torch.int64, copy=True).mul_(totals.count)
    return scatter.addcmul_(total, total, value=-1).to(real).sqrt_().div_(totals.count)
