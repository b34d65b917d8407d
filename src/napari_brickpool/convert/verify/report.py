"""`verify`: run all checks on some sidecars, and report the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from napari_brickpool.convert.verify.bricks import check_bricks
from napari_brickpool.convert.verify.outcome import Outcome, Verdict, bricks_text
from napari_brickpool.convert.verify.source import Comparison, check_mask, check_source
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import runs, triple
from napari_brickpool.io.sidecar.meta import grid_shape
from napari_brickpool.model.kinds import Kind
from napari_brickpool.sources.alignment import place
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.occupancy import overlapping

_TWINS = {kind for kind in Kind if kind.defines_frame}


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]
    problems: Sequence[str]
    """The errors of the sidecars that did not open."""

    def count(self, verdict: Verdict) -> int:
        broken = len(self.problems) if verdict is Verdict.FAULT else 0
        return broken + sum(outcome.verdict is verdict for outcome in self.outcomes)

    @property
    def summary(self) -> str:
        faults, warnings, skipped = map(
            self.count, (Verdict.FAULT, Verdict.WARNING, Verdict.SKIPPED)
        )
        return f"{faults} fault(s), {warnings} warning(s), {skipped} check(s) skipped."

    def text(self) -> str:
        parts = [f"FAULT   structure: {problem}" for problem in self.problems]
        for sidecar, outcomes in groupby(self.outcomes, lambda outcome: outcome.sidecar):
            lines = (line for outcome in outcomes for line in outcome.lines())
            parts.append("\n".join((str(sidecar.path), *lines)))
        return "\n\n".join((*parts, self.summary))

    def as_json(self) -> dict[str, Any]:
        outcomes = [
            {
                "path": str(each.sidecar.path),
                "check": each.check,
                "verdict": each.verdict,
                "message": each.message,
                "bricks": each.bricks.tolist(),
            }
            for each in self.outcomes
        ]
        return {"checks": outcomes, "problems": list(self.problems)}


def verify(
    fields: Sequence[FoundField],
    problems: Sequence[str],
    comparison: Comparison,
    progress: Progress,
) -> Report:
    if comparison.sources and len(fields) > 1:
        raise BrickpoolError(
            f"Sources belong to one sidecar, and there are {len(fields)}. Give one."
        )
    outcomes = []
    for field in fields:
        sidecar = field.sidecar
        outcomes.append(
            Outcome(sidecar, "structure", Verdict.OK, "sizes, table and coordinates agree")
        )
        try:
            outcomes.extend(check_bricks(field, progress))
        except BrickpoolError as error:
            outcomes.append(Outcome(sidecar, "bricks", Verdict.FAULT, str(error)))
        outcomes.append(check_source(sidecar, comparison, progress))
        outcomes.extend(check_mask(sidecar, comparison))
        for problem in field.constants.problems:
            outcomes.append(Outcome(sidecar, "calibration", Verdict.WARNING, problem))
        for other in fields:
            if other is not field and other.sidecar.path.parent == sidecar.path.parent:
                outcomes.extend(_check_coverage(field, other))
    return Report(outcomes, problems)


def _check_coverage(field: FoundField, other: FoundField) -> Iterator[Outcome]:
    """Report the bricks of `field` that meet no brick of `other`."""
    if field.kind is Kind.SIGNED_DISTANCE and other.kind is not field.kind:
        return  # a signed distance has data far from the sheets
    sidecar, are_twins = field.sidecar, {field.kind, other.kind} == _TWINS
    try:
        ours, theirs = place([sidecar, other.sidecar])
    except BrickpoolError as error:
        if are_twins:
            yield Outcome(sidecar, "coverage", Verdict.FAULT, str(error))
        return
    # Express both brick shapes in a unit that divides the voxels of both fields.
    our_side = triple(np.multiply(sidecar.brick_shape, theirs.ratio))
    their_side = triple(np.multiply(other.sidecar.brick_shape, ours.ratio))
    stored, their_stored = sidecar.table != 0, other.sidecar.table != 0
    grid = grid_shape(sidecar.shape, sidecar.brick_shape)
    if not len(
        lone := np.argwhere(stored & ~overlapping(their_stored, their_side, our_side, grid))
    ):
        yield Outcome(sidecar, "coverage", Verdict.OK, f"{other.name} has data wherever this has")
        return
    their_layers = np.asarray(their_stored.any(axis=(1, 2), keepdims=True))
    reached = overlapping(their_layers, their_side, our_side, (grid[0], 1, 1)).ravel()
    bands = runs(stored.any(axis=(1, 2)) & ~reached) * sidecar.brick_shape[0]
    message = f"{other.name} has no data in {bricks_text(len(lone))} of these"
    if len(bands):
        named = ", ".join(
            f"{low}:{min(high, sidecar.shape[0])}" for low, high in bands[:5].tolist()
        )
        message += f", and none at all in z {named}{', …' * (len(bands) > 5)}"
    if (packed := other.sidecar.meta.packed_region).shape != other.sidecar.shape:
        message += f". It was packed over {packed} only"
    if is_masked := bool(other.sidecar.meta.ct_mask and not sidecar.meta.ct_mask):
        message += ". It is masked, and this is not"
    verdict = Verdict.FAULT if are_twins and len(bands) and not is_masked else Verdict.WARNING
    yield Outcome(sidecar, "coverage", verdict, message, lone)
