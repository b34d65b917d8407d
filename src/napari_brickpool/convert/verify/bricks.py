"""Read every stored brick, to check its checksum and whether its bytes make sense."""

from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.convert.parallel import in_order
from napari_brickpool.convert.verify.outcome import Outcome, Verdict, bricks_text
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.paths import FETCH_AGAIN
from napari_brickpool.io.sidecar.checksums import brick_checksums
from napari_brickpool.io.sidecar.damage import are_wholly_blank
from napari_brickpool.io.sidecar.reader import CHECKSUMS, META, Sidecar
from napari_brickpool.io.sidecar.volume import clear_padding, read_bricks
from napari_brickpool.model.kinds import LONGEST_ROUNDED_NORMAL, NORMAL_UNIT, NORMAL_ZERO, Kind
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.sources.found_field import FoundField

Tally = dict[str, NDArray[Any]]
"""Results by the name of the check. The last axis of each array runs over bricks."""

_BATCH_BYTES = 2 * MIB


def check_bricks(field: FoundField, progress: Progress) -> Iterator[Outcome]:
    sidecar = field.sidecar
    cells = np.argwhere(sidecar.table)
    cells = cells[np.argsort(sidecar.table[*cells.T])]
    if not len(cells):
        yield Outcome(sidecar, "bricks", Verdict.FAULT, "none is stored. Check the source.")
        return
    size = max(_BATCH_BYTES // sidecar.brick_bytes, 1)
    batches = [cells[first : first + size] for first in range(0, len(cells), size)]
    tallies = []
    with closing(
        in_order(partial(_tally, field), batches, 4 * size * sidecar.brick_bytes)
    ) as results:
        for index, part in enumerate(results, 1):
            tallies.append(part)
            progress(min(index * size, len(cells)), len(cells), f"bricks of {field.name}")
    tally = {key: np.concatenate([each[key] for each in tallies], axis=-1) for key in tallies[0]}

    def judge(check: str, counts: NDArray[Any], verdict: Verdict, bad: str, good: str) -> Outcome:
        if not counts.any():
            return Outcome(sidecar, check, Verdict.OK, good)
        where = cells[counts > 0]
        message = bad.format(voxels=f"{counts.sum():,}", bricks=bricks_text(len(where)))
        return Outcome(sidecar, check, verdict, message, where)

    yield _compare_checksums(sidecar, tally["checksums"], cells)
    if sidecar.voxel_format != BYTES:  # the other checks are about bytes in which 0 is no data
        return
    yield judge(
        "blank bricks",
        tally["blank"],
        Verdict.FAULT,
        "{bricks} stored with only zeros, as an unfinished download leaves them",
        "none",
    )
    if field.kind.is_directional:
        halved = "{voxels} in {bricks} lack a component, as a missing chunk leaves them"
        yield judge("half-missing normals", tally["halved"], Verdict.FAULT, halved, "none")
        what = "overlong normals" if sidecar.channels == 2 else "overlong or short normals"
        wrong = "{voxels} in {bricks} are no unit vectors"
        yield judge(what, tally["overlong"], Verdict.FAULT, wrong, "none")
    elif field.kind is not Kind.SIGNED_DISTANCE:  # a distance saturates by design
        share = tally["full"].sum() / max(tally["valid"].sum(), 1)
        full = f"{{voxels}} bytes ({share:.2%} of the data) in {{bricks}} are 255"
        yield judge("saturation", tally["full"], Verdict.WARNING, full, "no byte is 255")


def _tally(field: FoundField, cells: NDArray[np.intp]) -> Tally:
    sidecar = field.sidecar
    bricks = read_bricks(sidecar, sidecar.table[*cells.T], range(sidecar.channels))
    tally: Tally = {"checksums": brick_checksums(bricks)}
    if sidecar.voxel_format != BYTES:
        return tally
    tally["blank"] = are_wholly_blank(bricks)
    clear_padding(sidecar, bricks, cells)
    if field.kind.is_directional:
        is_whole = bricks.min(axis=0) != 0
        tally["halved"] = _count(bricks.max(axis=0) != 0) - _count(is_whole)
        squares = sum(_squares().take(channel) for channel in bricks)
        shortest = 0 if len(bricks) == 2 else 2 * NORMAL_UNIT - LONGEST_ROUNDED_NORMAL
        is_wrong = np.greater(squares, int(LONGEST_ROUNDED_NORMAL**2))
        tally["overlong"] = _count((is_wrong | (squares < int(shortest**2))) & is_whole)
    else:
        tally["full"] = np.sum([_count(channel == 255) for channel in bricks], axis=0)
        tally["valid"] = np.sum([_count(channel) for channel in bricks], axis=0)
    return tally


def _count(bricks: NDArray[Any]) -> NDArray[np.intp]:
    """Count each brick's nonzero bytes. One call per brick is far faster than NumPy's `axis`."""
    return np.fromiter(map(np.count_nonzero, bricks), np.intp, len(bricks))


@cache
def _squares() -> NDArray[np.uint16]:
    return np.square(np.arange(256) - NORMAL_ZERO).astype(np.uint16)


def _compare_checksums(
    sidecar: Sidecar, actual: NDArray[np.uint32], cells: NDArray[np.intp]
) -> Outcome:
    outcome = partial(Outcome, sidecar, "checksums")
    try:
        if (noted := sidecar.checksums) is None:
            if (sidecar.path / CHECKSUMS).exists():
                return outcome(Verdict.WARNING, f"{META} does not vouch for {CHECKSUMS}: not used")
            return outcome(Verdict.SKIPPED, "the packer wrote none")
    except BrickpoolError as error:
        return outcome(Verdict.FAULT, str(error))
    if not (differs := noted[:, 1:] != actual).any():
        return outcome(Verdict.OK, f"{bricks_text(len(cells))} as packed")
    files = " and ".join(sidecar.files[c].name for c in np.flatnonzero(differs.any(axis=1)))
    changed = cells[differs.any(axis=0)]
    return outcome(
        Verdict.FAULT, f"{bricks_text(len(changed))} of {files} changed. {FETCH_AGAIN}", changed
    )
