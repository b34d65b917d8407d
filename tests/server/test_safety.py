"""Who may connect to a server, and what a client can make it read, write and hold."""

import random
import shutil
import threading
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
import torch
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.engine.client import link as links
from napari_brickpool.engine.client.link import NUMBERS, Link
from napari_brickpool.engine.wire import handshake, messages
from napari_brickpool.engine.wire.channel import FRAME, Kind
from napari_brickpool.engine.wire.codec import encode
from napari_brickpool.model.arrays import InMemory
from napari_brickpool.model.casting import Camera, Look, Shot
from napari_brickpool.model.queries import (
    Destination,
    Request,
    casting,
    comparing,
    files,
    finding,
    loading,
    sheets,
    sidecars,
    solving,
    viewing,
)
from napari_brickpool.model.solving import Scales
from napari_brickpool.model.statistics import Options

import stores
from hosts import wait_until

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")

NOTE_READS = """
import os, sys
def note(event, arguments):
    is_read = event in ("open", "os.scandir", "os.listdir")
    if is_read and isinstance(arguments[0], (str, os.PathLike)):
        if "/withheld" in os.path.realpath(arguments[0]):
            os.write(2, f"READ {arguments[0]}".encode())
    if event == "socket.connect":
        os.write(2, b"CONNECTED")
sys.addaudithook(note)
"""


def link_to(host, token=None):
    return Link("it", "127.0.0.1", host.address.port, token or host.address.token, lambda: None)


def refusal_of(host, path="/", **options):
    with pytest.raises(InvalidStatus) as refusal:
        connect(f"ws://127.0.0.1:{host.address.port}{path}", proxy=None, legacy=True, **options)
    return refusal.value.response


def credentials(host):
    challenge = refusal_of(host).headers[handshake.CHALLENGE_HEADER]
    proof = handshake.proof(host.address.token, "client", challenge, "n")
    names = handshake.CHALLENGE_HEADER, handshake.NONCE_HEADER, handshake.PROOF_HEADER
    return dict(zip(names, (challenge, "n", proof), strict=True))


def test_it_listens_on_loopback_and_prints_how_to_reach_it(host):
    sockets = psutil.Process(host.process.pid).net_connections()
    assert {each.laddr for each in sockets if each.status == "LISTEN"} == {
        ("127.0.0.1", port := host.address.port)
    }
    assert host.lines[0].startswith(f"ws://127.0.0.1:{port}/")
    assert host.lines[1].startswith(f"ssh -N -L {port}:127.0.0.1:{port} ")
    assert len(host.address.token) >= 32
    assert host.address.token not in host.errors + host.lines[1]


def test_only_the_token_lets_a_client_in(host):
    assert refusal_of(host).status_code == 401
    with pytest.raises(BrickpoolError, match="refuses the token"):
        link_to(host, host.address.token[:-1])
    headers = credentials(host)
    with connect(f"ws://127.0.0.1:{host.address.port}", additional_headers=headers, proxy=None):
        assert refusal_of(host, additional_headers=headers).status_code == 401  # a replay


@pytest.mark.parametrize("origin", ["http://localhost", "null"])
def test_a_web_page_cannot_connect_even_with_the_token(host, origin):
    assert refusal_of(host, origin=origin, additional_headers=credentials(host)).status_code == 403


def test_whatever_else_takes_the_port_learns_no_token_and_is_not_believed():
    heard = []

    def pretend(connection, request):
        heard.append(request.path + str(request.headers))
        if handshake.PROOF_HEADER not in request.headers:
            response = connection.respond(401, "")
            response.headers[handshake.VERSION_HEADER] = handshake.own_version()
            return response
        return None

    with serve(list, "127.0.0.1", 0, process_request=pretend) as impostor:
        threading.Thread(target=impostor.serve_forever).start()
        with pytest.raises(BrickpoolError, match="not your server"):
            Link("it", *impostor.socket.getsockname(), "the-secret", lambda: None)
    assert len(heard) == 2
    assert "the-secret" not in "".join(heard)


@pytest.mark.parametrize(
    ("name", "value", "side"),
    [
        ("VERSION", "0.0.1", "this machine"),
        ("VERSION", "10.0", "the server"),
        ("PROTOCOL", handshake.PROTOCOL + 10, "the server"),
    ],
)
def test_different_versions_say_which_side_to_upgrade(host, monkeypatch, name, value, side):
    monkeypatch.setattr(handshake, name, value)
    with pytest.raises(BrickpoolError, match=f"Upgrade it on {side}"):
        link_to(host)


def test_it_reads_nothing_outside_what_it_serves(start_host, opened, scroll, tmp_path):
    (private := tmp_path / "withheld").mkdir()
    served, cube = scroll.root, np.ones((9, 9, 9), np.uint8)
    np.save(private / "a.npy", cube)
    sidecar = shutil.copytree(scroll.paths[1], private / "sidecar")
    (served / "file.npy").symlink_to(private / "a.npy")
    (served / "folder").symlink_to(sidecar)
    shutil.copytree(sidecar, served / "linked channel")
    (served / "linked channel/channel_0.u8").unlink()
    (served / "linked channel/channel_0.u8").symlink_to(sidecar / "channel_0.u8")
    store = stores.write_ome(served / "chunk.zarr", {"0": cube})
    chunk = next(p for p in (store / "0").rglob("*") if p.is_file() and p.name[-1].isdigit())
    chunk.symlink_to(chunk.rename(private / "chunk"))
    (served / "planes").mkdir()
    tifffile.imwrite(served / "planes/0.tif", cube[0])
    tifffile.imwrite(private / "1.tif", cube[0])
    (served / "planes/1.tif").symlink_to(private / "1.tif")
    tifffile.imwrite(private / "2.ome.tif", cube[0])
    pixels = 'DimensionOrder="XYZCT" Type="uint8" SizeX="9" SizeY="9" SizeZ="2" SizeC="1" SizeT="1"'
    other = '<UUID FileName="../withheld/2.ome.tif">urn:uuid:2</UUID>'
    description = f"""<?xml version="1.0"?><OME xmlns="urn:ome" UUID="urn:uuid:1"><Image><Pixels
        {pixels}><Channel/><TiffData PlaneCount="1"/><TiffData FirstZ="1">{other}</TiffData>
        </Pixels></Image></OME>"""
    tifffile.imwrite(served / "1.ome.tif", cube[0], description=description, metadata=None)
    np.save(served / "inside.npy", cube)
    (served / "alias.npy").symlink_to(served / "inside.npy")

    host = start_host(scroll.paths[0], served, first=NOTE_READS)
    engine, names = host.engine(), ("file.npy", "folder", "linked channel", "chunk.zarr", "planes")
    outside = sidecar, private / "absent", served / "../withheld/a.npy", "http://127.0.0.1:9/a"
    for path in (*outside, *(served / name for name in (*names, "1.ome.tif"))):
        with pytest.raises(BrickpoolError, match="outside the folders that this server reads"):
            opened(engine, path)
    field, link = opened(engine, served / "alias.npy"), engine.connection.link
    request = Request(field.ref, field.region, Options(("mean",), 0, offset=str(private / "a.npy")))
    for query in (
        viewing.Export(request, Destination("a.tif")),
        finding.FindCt(str(sidecar), (9, 9, 9)),
        finding.Describe(str(sidecar)),
        finding.Discover((str(served / "inside.npy"),), ct=str(sidecar)),
        sidecars.Verify(str(sidecar)),
        sidecars.Verify(str(scroll.paths[1]), True, (str(sidecar),)),
    ):
        with pytest.raises(BrickpoolError, match="outside the folders"):
            link.ask(next(NUMBERS), query)
    for query in (
        files.ReadOffset(str(served / "inside.npy")),
        sidecars.Pack(str(served / "inside.npy"), {"out": "a"}),
        sidecars.Pack(field.ids[0], {"out": "a", "mask": str(sidecar)}),
        loading.Load(field.listing.first_choice, field.region, scheduler="tcp://127.0.0.1:9"),
        finding.Discover(("a",), attached=finding.Attached(str(sidecar), InMemory())),
    ):
        with pytest.raises(BrickpoolError, match="A server "):
            link.ask(next(NUMBERS), query)
    assert "READ" not in host.errors
    assert "CONNECTED" not in host.errors


def test_a_client_cannot_choose_where_the_server_writes(host, opened, scroll):
    field = opened(engine := host.engine(), scroll.root)
    link, before = engine.connection.link, sorted(scroll.root.parent.rglob("*"))
    request = Request(field.ref, field.region, Options(("max",), 0))
    for path in (scroll.root / "a.tif", "../../a.tif"):
        reply = link.ask(
            number := next(NUMBERS), viewing.Export(request, Destination(str(path), True))
        )
        assert list(reply.files) == ["a.tif"]
    with pytest.raises(BrickpoolError, match="no longer on the server"):
        link.ask(next(NUMBERS), messages.FetchFile(number, str(scroll.paths[0] / "meta.json"), 0))
    link.ask(next(NUMBERS), sidecars.Pack(field.ids[0], {"out": str(scroll.root / "b")}))
    assert sorted(scroll.root.parent.rglob("*")) == before
    folder = Path(reply.answer[0].path).parents[1]
    assert any(folder.iterdir())
    engine.connection.close()
    wait_until(lambda: not any(folder.iterdir()))


def test_limits_are_refused_quickly(host, opened, scroll, monkeypatch):
    field = opened(engine := host.engine(), scroll.root)
    camera = Camera((0, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0, 0), (10**5, 10**5))
    sight = casting.Sight(field.ref, Shot(camera, field.region, "max"))
    with pytest.raises(BrickpoolError, match="at most 134,217,728 pixels"):
        engine.run(casting.Render(sight, Look((0, 1), bytes(1024)), 0))
    with pytest.raises(BrickpoolError, match=r"more than the 512\.0 MiB"):
        engine.run(sheets.ValuesAt(field.ref, np.broadcast_to(0.0, (2**25, 3))))

    with links._admitted("it", "127.0.0.1", host.address.port, host.address.token) as raw:
        raw.send(FRAME.pack(Kind.PART, 1, messages.MOST_REQUEST_BYTES + 1, 0) + b"x")
        with pytest.raises(Exception, match="no close frame"):
            list(iter(lambda: raw.recv(30), None))
    assert engine.status(field.ids[0]).is_resident


def test_counts_have_limits(start_host, opened, scroll):
    few = """
import time, napari_brickpool.engine.wire.messages as m
m.MOST_CLIENTS, m.MOST_REQUESTS, m.MOST_FIELDS = 2, 3, 6
import napari_brickpool.engine.answers.finding as f
f.describe = lambda *given, **options: time.sleep(3)
"""
    host = start_host(scroll.root, first=few)
    opened(engine := host.engine(), scroll.root)
    with pytest.raises(BrickpoolError, match="may have 6 fields open"):
        opened(engine, scroll.root)
    other = link_to(host)
    with pytest.raises(BrickpoolError, match="clients already"):
        link_to(host)
    for _ in range(3):
        other._channel.send(next(NUMBERS), encode(messages.Ask(finding.Describe("a")), 999))
    with pytest.raises(BrickpoolError, match="may have 3 requests under way"):
        other.ask(next(NUMBERS), loading.Survey())
    assert "cpu" in engine.run(loading.Survey()).names
    other.close()


def with_an_odd_number(value, rng):
    """Replace one of the numbers somewhere in a query."""
    if type(value) in (int, float):
        odd = [-(2**31), -9, -1, 0, 1, 33, 999, 2**31, 2**40, 2**63]
        return rng.choice(odd + [np.nan, np.inf, 1e-30, 1e30] * (type(value) is float))
    if isinstance(value, np.ndarray):
        return rng.choice([value[:0], value[..., :1], value * 1e12, value * np.nan, value.ravel()])
    if isinstance(value, tuple) and value:
        at = rng.randrange(len(value))
        return (*value[:at], with_an_odd_number(value[at], rng), *value[at + 1 :])
    if is_dataclass(value):
        names = [f.name for f in fields(value) if f.name not in ("constants", "id", "look")]
        name = rng.choice([n for n in names if not isinstance(getattr(value, n), str | None)])
        return replace(value, **{name: with_an_odd_number(getattr(value, name), rng)})
    return value


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_queries_with_odd_numbers_do_not_bring_the_server_down(start_host, opened, scroll, device):
    host = start_host(scroll.root, "--memory", "200MiB", "--device", device)
    field = opened(engine := host.engine(), scroll.root)
    (normals, ref), box = field.refs, Region((8, 0, 2), (24, 20, 28))
    request, points = Request(ref, box, Options(("mean",), 1)), np.array([(9.0, 2, 3), (12, 9, 9)])
    camera = Camera((9.0, 9.0, 9.0), (0, 1.0, 0), (0, 0, 1.0), (1.0, 0, 0), (20, 26))
    sight, room = casting.Sight(ref, Shot(camera, box, "lit")), solving.Room(field.ids)
    preview = viewing.Preview((ref,), ("stdev",), 0, (9, 19), within=box)
    expected = engine.run(preview).previews[0].pictures[0].pixels
    queries = [
        viewing.TileRequest(ref, box, (1, 1, 1), viewing.Purpose.PLANE),
        *(
            preview,
            viewing.Project(request),
            viewing.Measure(request),
            viewing.Probe(ref, (9, 9, 9)),
        ),
        *(viewing.Glyphs(normals, box, (2, 2, 2)), viewing.ReadVolume(ref, box)),
        *(
            casting.Render(sight, Look((0, 1), bytes(1024)), 0.0),
            casting.Pick(replace(sight, shot=replace(sight.shot, camera=camera.of_pixel(9, 9)))),
        ),
        sheets.Sample(ref, sheets.Oblique((12.0, 9, 10), 5.0, 5.0, 8.0), 1.0, 2),
        sheets.Sample(ref, sheets.Unrolled(points, 12, 3.0)),
        *(sheets.ValuesAt(ref, points), sheets.MeasureLine(ref, points)),
        *(sheets.Density(ref.id, [points], 4), comparing.Hotspots(ref, box, 3)),
        *(solving.ColourNormals(ref, Scales(), room, box), solving.FindUmbilicus(normals, box)),
        solving.TraceSheet(normals, None, points[:1], 8.0, 2.0),
    ]
    rng, link, outcomes = (
        random.Random(0),
        engine.connection.link,
        set(),
    )
    for query in queries * 60:
        try:
            odd = with_an_odd_number(query, rng)
            link.ask(next(NUMBERS), odd)
            outcomes.add("answered")
        except BrickpoolError:
            outcomes.add("refused")
        assert link.is_open, odd
    assert outcomes == {"answered", "refused"}
    np.testing.assert_array_equal(engine.run(preview).previews[0].pictures[0].pixels, expected)
