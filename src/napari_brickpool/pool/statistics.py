"""The statistics, and the totals that each is made from."""

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.kernels.interface import Want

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
