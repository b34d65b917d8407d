"""The benchmark runs, and notices wrong answers. Its times mean nothing at this size."""

import json
import shutil
from dataclasses import asdict

import pytest
import torch

import napari_brickpool as bp
from benchmarks.__main__ import run
from benchmarks.bench import Bench
from benchmarks.publish import publish
from benchmarks.report import Report


@pytest.fixture
def bench(tmp_path, qapp, monkeypatch):
    monkeypatch.setattr("benchmarks.timing._REPEATS", 1)
    sizes = {"depth": 70, "side": 100, "points": 20_000, "steps": 3, "cube": 64, "rounds": 1}
    return Bench(tmp_path, torch.device("cpu"), screen=(27, 48), **sizes)


def test_a_run_reaches_the_manual(bench, tmp_path):
    report = run(bench)
    demo = 2 * bool(shutil.which("xvfb-run"))
    assert sum(row.met is not None for row in report.rows) == 45 + 2 * (12 + 1) + 1 + 3 + 6 + demo
    (tmp_path / "cpu.json").write_text(json.dumps(asdict(report)))
    (tmp_path / "performance.md").write_text("Above\n<!-- cpu -->\nstale\n<!-- end -->\nBelow\n")
    publish(tmp_path / "cpu.json", tmp_path)
    table = report.markdown(with_targets=False)
    expected = f"Above\n<!-- cpu -->\n{table}\n\n<!-- end -->\nBelow\n"
    assert (tmp_path / "performance.md").read_text(encoding="utf-8") == expected
    assert (tmp_path / "performance.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("method", ["preview", "gather", "read", "sample"])
def test_a_wrong_answer_ends_the_run(bench, monkeypatch, method):
    right = getattr(bp.BrickPool, method)
    monkeypatch.setattr(bp.BrickPool, method, lambda *a, **options: right(*a, **options) // 2)
    with pytest.raises(AssertionError, match="gave a wrong answer"):
        run(bench)


def test_a_wrong_picture_ends_the_run(bench, monkeypatch):
    monkeypatch.setattr("napari_brickpool.analysis.rendering._blanked", lambda v, _: v.float() / 2)
    with pytest.raises(AssertionError, match="picture of the max gave a wrong answer"):
        run(bench)


@pytest.mark.parametrize("text", ["", "{}", '{"device": "cpu", "setting": "", "rows": []}'])
def test_publishing_something_else_changes_nothing(tmp_path, text):
    page = tmp_path / "performance.md"
    page.write_text("<!-- cpu -->\nkept\n<!-- end -->\n")
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=r"other\.json is not the result of a benchmark run"):
        publish(tmp_path / "other.json", tmp_path)
    assert "kept" in page.read_text()


def test_targets_are_printed_but_not_published(tmp_path):
    report = Report("cpu", "A processor, 1.00 GiB stored.")
    report.share("max along z", 4, 10**9, ("memory", 1000), 0.75)
    assert report.markdown().endswith("| 25% | **missed** (75%) |")
    (tmp_path / "cpu.json").write_text(json.dumps(asdict(report)))
    (page := tmp_path / "performance.md").write_text("<!-- cpu -->\n<!-- end -->\n")
    publish(tmp_path / "cpu.json", tmp_path)
    assert [line for line in page.read_text().splitlines() if line.startswith("|")] == [
        "| Work | Measured | Against | Ratio |",
        "| --- | --- | --- | --- |",
        "| max along z | 4 ms | memory 1,000 GB/s | 25% |",
    ]


def test_ratios_and_verdicts():
    report = Report("cpu", "")
    report.faster("a", 2, "rival", 9.9, 5)
    report.share("b", 4, 3 * 10**9, ("memory", 1000), 0.75)
    report.at_most("c", 1234.5, "ms", 1000)
    assert [row.cells() for row in report.rows] == [
        ("a", "2 ms", "rival 9.9 ms", "4.9x", "**missed** (5x)"),
        ("b", "4 ms", "memory 1,000 GB/s", "75%", "75%"),
        ("c", "1,234 ms", "", "", "**missed** (≤ 1,000 ms)"),
    ]
