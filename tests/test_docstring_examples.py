import doctest

import pytest

import napari_brickpool as bp
from napari_brickpool.compat import ResidentBrickPool

_WITHOUT_EXAMPLE = {"BrickpoolError", "Cancelled", "DoesNotFit", "Calibration", "save_workspace"}


@pytest.mark.parametrize(
    "subject",
    [
        ResidentBrickPool,
        *(getattr(bp, name) for name in bp.__all__ if name not in _WITHOUT_EXAMPLE),
    ],
)
def test_the_example_in_help_runs(subject, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        subject.__doc__, {"bp": bp, subject.__name__: subject}, subject.__name__, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
