import json

import pytest

import napari_brickpool as bp
from napari_brickpool.io.files import read_json, read_text
from napari_brickpool.sources.cells import read_cells

UNICODE = ["utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be"))]
WESTERN = ["nx", "è", "2.4µm", "ÅÄÖ", "Ã", "€ \u2013 “x”"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_names_survive_every_encoding(tmp_path, encoding):
    for name in WESTERN + ([] if encoding == "cp1252" else ["scan №1", "巻物", "😀"]):
        for indent, numbers, end in ((None, 0, ""), (2, 3, "\x1a"), (None, 50_000, "\r\n")):
            content = {"shape": list(range(numbers)), "channel_names": [name]}
            text = json.dumps(content, indent=indent, ensure_ascii=False) + end
            (tmp_path / "a.json").write_bytes(text.encode(encoding))
            assert read_json(tmp_path / "a.json") == content


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("text", ["0,0,0,10,2", "# Größe\r\n0\r\n0\r\n0\r\n10\r\n2\r\n"])
def test_cells_in_every_encoding(tmp_path, encoding, text):
    (tmp_path / "cells.txt").write_bytes(text.encode(encoding))
    assert read_cells(tmp_path / "cells.txt").tolist() == [0, 0, 0, 10, 2]


def test_what_is_no_text_or_too_long_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(bytes(range(256)))
    with pytest.raises(bp.BrickpoolError, match="is not a text file"):
        read_text(tmp_path / "a", 256)
    with pytest.raises(bp.BrickpoolError, match="the limit is 255 B"):
        read_text(tmp_path / "a", 255)
