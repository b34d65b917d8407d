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
_SHARE_ROW = re.compile(r"\| (\w+ along \w) \| (.*?) \| memory (.*?) \| (\d+)% \| \D*(\d+)%")


def publish(result: Path, docs: Path) -> None:
    """Each device's table stands between its own marks."""
    report, page = _read(result), docs / "performance.md"
    text = page.read_text(encoding="utf-8")
    place = next((each for each in _TABLE.finditer(text) if each[1] == report.device), None)
    if place is None:
        raise ValueError(f"{page} has no place for a run on {report.device}.")
    text = f"{text[: place.start(2)]}{report.markdown()}\n\n{text[place.end(2) :]}"
    tables = [table for _, table in _TABLE.findall(text) if table]
    figure = Figure((5 * len(tables), 4.6), layout="constrained")
    for index, table in enumerate(tables, 1):
        _draw(figure.add_subplot(1, len(tables), index), table)
    figure.savefig(docs / "performance.png", dpi=110)
    page.write_text(text, encoding="utf-8")


def _read(result: Path) -> Report:
    with suppress(ValueError, KeyError, TypeError):
        saved = json.loads(result.read_bytes())
        report = Report(saved["device"], saved["setting"], [Row(**row) for row in saved["rows"]])
        if _SHARE_ROW.search(report.markdown()):
            return report
    raise ValueError(f"{result} is not the result of a benchmark run on CUDA or the CPU.")


def _draw(axes: Axes, table: str) -> None:
    names, times, rates, *numbers = zip(*_SHARE_ROW.findall(table), strict=True)
    shares, goals = (list(map(int, column)) for column in numbers)
    colours = ["#4c78a8" if a >= b else "#e45756" for a, b in zip(shares, goals, strict=True)]
    axes.barh(names, shares, color=colours)
    for index, time in enumerate(times):
        axes.text(1.5, index, time, color="white", va="center", size=9)
    axes.scatter(goals, names, marker="|", s=260, color="black")
    label = f"% of the memory's {rates[0]}. Black marks are targets"
    axes.set(xlim=(0, max(100, *shares)), xlabel=label)
    stored = re.findall(r"[\d.]+ \wiB", table)[0]
    axes.set_title(f"{table.partition(',')[0]}: {stored}", size=11)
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
