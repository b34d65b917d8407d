"""Measurements beside their references and targets."""

import math
import sys
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Row:
    work: str
    value: float
    unit: str
    reference: str = ""
    comparison: str = ""
    target: str = ""
    met: bool | None = None

    def cells(self) -> tuple[str, ...]:
        target = f"**missed** ({self.target})" if self.met is False else self.target
        return self.work, amount(self.value, self.unit), self.reference, self.comparison, target


@dataclass
class Report:
    device: str
    setting: str
    """The hardware, the software and the volume."""
    rows: list[Row] = field(default_factory=list)

    def note(self, work: str, value: float, unit: str, reference: str = "") -> None:
        self._add(Row(work, value, unit, reference))

    def at_most(
        self, work: str, value: float, unit: str, limit: float | None, reference: str = ""
    ) -> None:
        if limit is None:
            return self.note(work, value, unit, reference)
        self._add(Row(work, value, unit, reference, "", f"≤ {amount(limit, unit)}", value <= limit))

    def faster(self, work: str, ms: float, rival: str, rival_ms: float, goal: float | None) -> None:
        times, reference = rival_ms / ms, f"{rival} {amount(rival_ms, 'ms')}"
        target, met = (f"{goal}x", times >= goal) if goal else ("", None)
        self._add(Row(work, ms, "ms", reference, f"{_rounded_down(times)}x", target, met))

    def times(self, work: str, ms: float, other: str, other_ms: float, most: float | None) -> None:
        """Note work that may take at most so many times as long as some other work."""
        ratio, reference = ms / other_ms, f"{other} {amount(other_ms, 'ms')}"
        target, met = (f"≤ {most} as long", ratio <= most) if most else ("", None)
        comparison = f"{math.ceil(100 * ratio) / 100} as long"
        self._add(Row(work, ms, "ms", reference, comparison, target, met))

    def share(
        self, work: str, ms: float, nbytes: int, ceiling: tuple[str, float], goal: float | None
    ) -> None:
        """`ceiling` is a name and a rate in GB/s."""
        name, rate = ceiling
        share, reference = gb_per_s(nbytes, ms) / rate, f"{name} {amount(rate, 'GB/s')}"
        target, met = (f"{goal:.0%}", share >= goal) if goal else ("", None)
        self._add(Row(work, ms, "ms", reference, f"{math.floor(100 * share)}%", target, met))

    def markdown(self, *, with_targets: bool = True) -> str:
        """Give the setting and the table. A run prints its targets; the manual leaves them out."""
        header = ("Work", "Measured", "Against", "Ratio", "Target")
        lines = [header, ("---",) * len(header), *(row.cells() for row in self.rows)]
        if not with_targets:
            lines = [line[:-1] for line in lines]
        return "\n".join([self.setting, "", *(f"| {' | '.join(line)} |" for line in lines)])

    def _add(self, row: Row) -> None:
        self.rows.append(row)
        *cells, target = row.cells()
        print(*filter(None, [*cells, target and f"target {target}"]), sep=", ", file=sys.stderr)


def gb_per_s(nbytes: int, ms: float) -> float:
    return nbytes / ms / 1e6


def _rounded_down(ratio: float) -> str:
    """So that a miss never reads as the target."""
    return f"{math.floor(ratio):,}" if ratio >= 100 else f"{math.floor(10 * ratio) / 10}"


def amount(value: float, unit: str) -> str:
    """To three digits."""
    rounded = np.format_float_positional(value, 3, fractional=False, trim="-")
    return f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{rounded} {unit}"
