import re
from pathlib import Path


def test_the_example_gives_what_its_comments_say(tmp_path, monkeypatch):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert names["stored"].tolist() == [[7]]
    assert names["mean"].shape == (200, 300)
    assert names["mean"].nansum() == 7 * 100 * 200
