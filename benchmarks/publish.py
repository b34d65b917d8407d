"""Put the result of a run into docs/performance.md, and draw the chart from that page's tables."""

import argparse
import json
import re
from contextlib import suppress
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import Report, Row

DOCS = Path(__file__).parents[1] / "docs"

_TABLE = re.compile(r"<!-- (\w+) -->\n(.*?)<!-- end -->", re.DOTALL)
_SHARE_ROW = re.compile(r"\| (\w+ along \w) \| (.*?) \| memory (.*?) \| (\d+)% \|")


def publish(result: Path, docs: Path) -> None:
    """Replace the table between the marks of the run's device. Targets are left out."""
    report, page = _read(result), docs / "performance.md"
    text = page.read_text(encoding="utf-8")
    place = next((each for each in _TABLE.finditer(text) if each[1] == report.device), None)
    if place is None:
        raise ValueError(f"{page} has no place for a run on {report.device}.")
    table = report.markdown(with_targets=False)
    text = f"{text[: place.start(2)]}{table}\n\n{text[place.end(2) :]}"
    draw_chart(text, docs / "performance.png")
    page.write_text(text, encoding="utf-8")


def draw_chart(text: str, path: Path) -> None:
    """Draw one panel for each device's table in the page's `text`."""
    tables = [table for _, table in _TABLE.findall(text) if table]
    figure = Figure((5 * len(tables), 4.6), layout="constrained")
    for index, table in enumerate(tables, 1):
        _draw(figure.add_subplot(1, len(tables), index), table)
    figure.savefig(path, dpi=110)


def _read(result: Path) -> Report:
    with suppress(ValueError, KeyError, TypeError):
        saved = json.loads(result.read_bytes())
        report = Report(saved["device"], saved["setting"], [Row(**row) for row in saved["rows"]])
        if _SHARE_ROW.search(report.markdown()):
            return report
    raise ValueError(f"{result} is not the result of a benchmark run on CUDA or the CPU.")


def _draw(axes: Axes, table: str) -> None:
    names, times, rates, percentages = zip(*_SHARE_ROW.findall(table), strict=True)
    shares = list(map(int, percentages))
    axes.barh(names, shares, color="#4c78a8")
    for index, time in enumerate(times):
        axes.text(1.5, index, time, color="white", va="center", size=9)
    axes.set(xlim=(0, max(100, *shares)), xlabel=f"% of the memory's read rate, {rates[0]}")
    stored = re.findall(r"[\d.]+ \wiB", table)[0]
    axes.set_title(f"{table.partition(',')[0]}\n{stored}", size=10)
    axes.invert_yaxis()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    parser.add_argument("result", type=Path, help="the JSON of a run")
    try:
        publish(parser.parse_args().result, DOCS)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
