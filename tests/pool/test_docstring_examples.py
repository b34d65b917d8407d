import doctest

import pytest

import napari_brickpool as bp
from napari_brickpool.compat import ResidentBrickPool


@pytest.mark.parametrize(
    "subject", [bp.load, bp.BrickPool, bp.Field, bp.pack, bp.demo_folder, ResidentBrickPool]
)
def test_the_example_in_help_runs(subject, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        subject.__doc__, {subject.__name__: subject}, subject.__name__, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
