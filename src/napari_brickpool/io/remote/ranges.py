"""Read parts of one version of a remote file, from the disk cache or in few requests."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.cancellation import side_by_side
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import KIB, MIB
from napari_brickpool.io.remote import disk_cache
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.remote.web import Stamp

WASTE = 0.08
"""Requests are merged over gaps, shortest first, until they fetch this share of extra bytes."""
_WIDEST_GAP, _LONGEST_REQUEST = 256 * KIB, 4 * MIB


@dataclass(frozen=True)
class RemoteFile:
    address: Address
    stamp: Stamp
    owner: Address
    """The sidecar or array under which the cache lists it."""
    version: str | None = None
    """The version under which its parts are cached. None turns caching off."""

    def read(self, span: range) -> bytes:
        key = self._key(span.start, len(span))
        if (data := self._recall([key]).get(key)) is None:
            data = self._fetch(span) if span else b""
            self._keep({key: data})
        return data

    def read_rows(self, rows: NDArray[np.int32], out: NDArray[np.uint8]) -> None:
        """Fill `out` with the file's `rows`. A row of the file is as long as a row of `out`."""
        size = out.shape[1]
        keys = {row: self._key(row * size, size) for row in rows.tolist()}
        have = self._recall(list(keys.values()))

        def fetch(run: range) -> dict[str, bytes]:
            data = self._fetch(range(run.start * size, run.stop * size))
            places = enumerate(range(run.start * size, run.stop * size, size))
            parts = {self._key(at, size): data[n * size : (n + 1) * size] for n, at in places}
            self._keep(parts)
            return parts

        lacking = np.array(sorted(row for row, key in keys.items() if key not in have), np.int64)
        for parts in side_by_side(fetch, merged_runs(lacking, size)):
            have |= parts
        for target, row in zip(out, rows.tolist(), strict=True):
            target[:] = np.frombuffer(have[keys[row]], np.uint8)

    def forget(self, spans: Iterable[range]) -> None:
        """Drop parts that were read from the cache, so that they are fetched again."""
        disk_cache.forget(self.owner, [self._key(span.start, len(span)) for span in spans])

    def _fetch(self, span: range) -> bytes:
        reply = self.address.get(span=span)
        if reply is None or reply.stamp != self.stamp or len(reply.body) != len(span):
            raise changed_on_server(self.address, is_gone=reply is None)
        return reply.body

    def _key(self, start: int, size: int) -> str:
        name = self.address.path.relative_to(self.owner.path)
        return f"{name} {self.version} {start} {size}"

    def _recall(self, keys: list[str]) -> dict[str, bytes]:
        return disk_cache.recall(self.owner, keys) if self.version else {}

    def _keep(self, parts: dict[str, bytes]) -> None:
        if self.version:
            disk_cache.keep(self.owner, parts)


def merged_runs(rows: NDArray[np.int64], row_bytes: int) -> list[range]:
    """Group the sorted `rows` into few requests, each a range of rows."""
    if not len(rows):
        return []
    gaps = np.diff(rows) - 1
    order = np.argsort(gaps, kind="stable")
    is_cheap = (gaps[order].cumsum() <= WASTE * len(rows)) & (
        gaps[order] * row_bytes <= _WIDEST_GAP
    )
    breaks = np.sort(order[~is_cheap])
    firsts, lasts = rows[np.append(0, breaks + 1)], rows[np.append(breaks, -1)]
    most = max(_LONGEST_REQUEST // row_bytes, 1)
    return [
        range(start, min(start + most, last + 1))
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True)
        for start in range(first, last + 1, most)
    ]


def changed_on_server(address: Address, *, is_gone: bool = False) -> BrickpoolError:
    return BrickpoolError(
        f"{address} {'vanished from' if is_gone else 'changed on'} the server while it was being "
        "read. Open it again once the upload has ended."
    )
