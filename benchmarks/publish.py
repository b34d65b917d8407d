"""Put the results of runs into docs/performance.md, and draw its chart."""

import argparse
import json
import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import Report, Row, amount

DOCS = Path(__file__).parents[1] / "docs"


def publish(reports: list[Report], docs: Path) -> None:
    """Each table goes between the page's marks for its device."""
    page = docs / "performance.md"
    text = page.read_text(encoding="utf-8")
    for report in reports:
        before, opening, rest = text.partition(f"<!-- {report.device} -->\n")
        if not opening:
            raise ValueError(f"{page} has no place for a run on {report.device}.")
        text = f"{before}{opening}{report.markdown()}\n{rest[rest.index('<!-- end -->') :]}"
    figure = Figure((5 * len(reports), 4.6), layout="constrained")
    for axes, report in zip(
        figure.subplots(1, len(reports), squeeze=False)[0], reports, strict=True
    ):
        _draw(axes, report)
    figure.savefig(docs / "performance.png", dpi=110)
    page.write_text(text, encoding="utf-8")


def read_report(path: Path) -> Report:
    saved = json.loads(path.read_bytes())
    return Report(saved["device"], saved["setting"], [Row(**row) for row in saved["rows"]])


def _draw(axes: Axes, report: Report) -> None:
    rows = [row for row in report.rows if row.share and row.target and " along " in row.work]
    names, shares = [row.work for row in rows], [100 * (row.share or 0) for row in rows]
    axes.barh(names, shares, color=["#4c78a8" if row.met else "#e45756" for row in rows])
    for index, row in enumerate(rows):
        axes.text(1.5, index, amount(row.value, row.unit), color="white", va="center", size=9)
    goals = [float(row.target.rstrip("%")) for row in rows]
    axes.scatter(goals, names, marker="|", s=260, color="black", label="target")
    axes.set(xlim=(0, max(100, *shares)), xlabel=f"% of the read bandwidth of {rows[0].reference}")
    axes.set_title(re.split(r", torch|, \d+ cores", report.setting)[0], size=11)
    axes.legend(loc="lower right", frameon=False, markerscale=0.7)
    axes.invert_yaxis()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    parser.add_argument("results", type=Path, nargs=2, help="the JSON of a CUDA and of a CPU run")
    paths = parser.parse_args().results
    try:
        publish(list(map(read_report, paths)), DOCS)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.exit(1, f"Cannot publish {paths[0]} and {paths[1]}: {error!r}\n")


if __name__ == "__main__":
    main()
