"""`brickpool cache`: what is kept of remote data."""

import json

from napari_brickpool.core.sizes import format_size
from napari_brickpool.io.remote import disk_cache


def run_cache(*, clear: bool, as_json: bool) -> None:
    path, limit = disk_cache.location(), disk_cache.limit()
    if clear:
        disk_cache.clear()
    holdings = disk_cache.holdings()
    nbytes = path.stat().st_size if path.exists() else 0
    if as_json:
        sources = [{"address": address, "nbytes": size} for address, size in holdings]
        print(json.dumps({"path": str(path), "nbytes": nbytes, "limit": limit, "sources": sources}))
        return
    for address, size in holdings:
        print(f"{format_size(size):>11}  {address}")
    print(f"{'Cleared. ' * clear}{path} takes {format_size(nbytes)} of {format_size(limit)}.")
