"""Messages come back as they were sent, and no other bytes do any harm."""

import json
import os
import pickle
import queue
import random
import struct
import threading
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from websockets.exceptions import ConnectionClosed

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.wire import codec, messages
from napari_brickpool.engine.wire.channel import FRAME, PART_BYTES, Channel, Kind
from napari_brickpool.engine.wire.ring import SLOT_BYTES, SLOTS, attach, new_ring
from napari_brickpool.model.casting import Camera, Look, Shot
from napari_brickpool.model.kinds import Kind as FieldKind
from napari_brickpool.model.queries import FieldRef, Selection, casting, loading, sheets, viewing
from napari_brickpool.model.results import NamedMap
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Constant, Constants, Name

from hosts import bits, wait_until

LIMIT = 2**22
BOX = Region((0, 1, 2), (3, 4, 5))
REF = FieldRef(7, Constants({Name.VOXEL: Constant((9.6,), "typed in")}))
CAMERA = Camera((0, 1, 2), (0, 1, 0), (0, 0, 1), (1, 0, 0), (4, 5))
NOISE = np.random.default_rng(0).normal(size=(40, 30, 3)).astype(np.float32)
SAMPLES = [
    messages.Ask(loading.Load(Selection({1: FieldKind.NORMALS}, (1, 2)), BOX, axis=0)),
    messages.Ask(viewing.TileRequest(REF, BOX, (1, 2, 2), viewing.Purpose.PLANE)),
    viewing.Preview((REF,), ("max",), 0, (1, 2), offset=NamedMap(NOISE.round(), {"file": "é"})),
    sheets.Sample(REF, sheets.Flat("s", NOISE)),
    casting.Render(casting.Sight(REF, Shot(CAMERA, BOX, "lit")), Look((0, 1), bytes(1024)), 0.5),
    {"names": np.array(["a", "=b"], object), "wide": np.array(["xy", ""]), 3: [None, np.inf]},
]


def decoded(message, named=None):
    return codec.decode(
        np.frombuffer(message, np.uint8).copy(), LIMIT, {} if named is None else named
    )


def with_header(header, rest=b""):
    text = json.dumps(header).encode()
    return struct.pack("<I", len(text)) + text + rest


@pytest.mark.parametrize("compresses", [False, True])
def test_messages_come_back_bit_for_bit(compresses):
    rng = np.random.default_rng(1)
    arrays = [np.empty((0, 3)), np.array(2.5), NOISE[::2, ::-1].T, NOISE.astype(">f8")]
    for dtype in ("?", "u1", "i2", "u2", "f4", "i8", "f8"):
        count = rng.integers(1, 9000)
        arrays += [rng.integers(0, 3, (count, 3)).astype(dtype)]
        arrays += [np.frombuffer(rng.bytes(8 * count), dtype)] * (
            dtype != "?"
        )  # NaNs with payloads
    for value in (*SAMPLES, *arrays):
        back = decoded(codec.encode(value, LIMIT, compresses=compresses))
        assert bits(back) == bits(value)
        assert getattr(back, "dtype", None) == getattr(value, "dtype", None)


def test_a_picture_is_compressed():
    picture = np.full((500, 500), np.nan, np.float32)
    picture[:100] = np.random.default_rng(0).integers(1, 255, (100, 500)) / 4000
    assert len(codec.encode(picture, LIMIT, compresses=True)) < 0.2 * picture.nbytes


def test_only_plain_data_is_sent():
    for value in (torch.zeros(1), Path(), print, threading.Event(), np.array([None]), {1}):
        with pytest.raises(TypeError):
            codec.encode(Options((), 0, offset=value), LIMIT)


def test_a_known_array_travels_as_its_name():
    first, again = (
        codec.encode(SAMPLES[3], LIMIT, name_of=lambda array: "grid", known=known)
        for known in ((), ("grid",))
    )
    assert len(again) < 400
    with pytest.raises(messages.UnknownArray):
        decoded(again)
    decoded(first, named := {})
    assert bits(decoded(again, named)) == bits(SAMPLES[3])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (pickle.dumps(SAMPLES[0]), "cannot be read|more than"),
        (with_header(["Popen", "ls"]), "no known type"),
        (with_header(["Region", ["tuple", 0, 0, 0], ["tuple", 1, 1, "1"]]), "Region.stop"),
        (with_header(["Region", ["tuple", 0, 0, 0]]), "Region.stop"),
        (with_header(["Ask", ["Close", ["tuple"]], False]), "Ask.query"),
        (with_header(["array", "|O", [1], 0, 8, None], bytes(16)), "bad type"),
        (with_header(["array", "<f4", [-1], 0, 8, None], bytes(16)), "bad type"),
        (with_header(["array", "<f4", [3], 0, 8, None], bytes(16)), "cannot be read"),
        (with_header(["array", "<f4", [2**39] * 3, 1, 8, None], bytes(16)), "more than"),
        (with_header(["texts", False, [9000], ["x" * 9000] + [""] * 8999]), "more than"),
        (struct.pack("<I", 10**5) + b"[" * 10**5, "cannot be read"),
    ],
    ids=range(11),
)
def test_what_is_no_message_is_refused(message, cause):
    with pytest.raises(BrickpoolError, match=cause):
        decoded(message)


def test_too_few_compressed_bytes_do_not_read_as_zeros():
    message = codec.encode(np.ones(2000, np.uint8), LIMIT, compresses=True)
    with pytest.raises(BrickpoolError, match="do not suit"):
        decoded(message.replace(b"[2000]", b"[4000]"))


def test_a_small_message_cannot_expand_past_the_limit():
    bomb = codec.encode(np.zeros(2**27, np.uint8), 2**28, compresses=True)
    disguised = bomb.replace(b"[134217728]", b"[1000]     ")
    tracemalloc.start()
    for message in (bomb, disguised):
        with pytest.raises(BrickpoolError):
            decoded(message)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < LIMIT


def test_fuzzed_messages_are_read_or_refused():
    rng, outcomes = random.Random(0), set()
    seeds = [codec.encode(each, LIMIT, compresses=on) for each in SAMPLES for on in (False, True)]
    words = [b"-1", b"1e999", b"null", b'"known"', b"[]", b"{}", b"9" * 30, b'"Kind"', b"NaN"]
    for _ in range(6000):
        message = bytearray(rng.choice(seeds))
        end = 4 + struct.unpack_from("<I", message)[0]
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(message) if rng.random() < 0.3 else min(end, len(message)))
            if rng.random() < 0.5:
                message[at] = rng.choice([rng.randrange(256), *b"0123456789"])
            elif rng.random() < 0.9 and (stop := message.find(b",", at + 1, end)) > 0:
                start = message.rfind(b",", 4, stop) + 1 or 4
                end += len(word := rng.choice(words)) - (stop - start)
                message[start:stop], message[:4] = word, struct.pack("<I", end - 4)
            else:
                del message[at + 1 :]
        try:
            codec.encode(decoded(bytes(message)), 2 * LIMIT)  # only plain data has come out
            outcomes.add("read")
        except BrickpoolError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


class Pipe:
    """One end of a connection, whose frames a test passes on by hand."""

    def __init__(self):
        self.inbox, self.sent = queue.SimpleQueue(), queue.SimpleQueue()
        self.send = self.sent.put
        self.socket = SimpleNamespace(setsockopt=lambda *given: None, shutdown=lambda how: None)

    def recv(self):
        if (frame := self.inbox.get(timeout=30)) is None:
            raise ConnectionClosed(None, None)
        return frame


def test_fuzzed_frames_are_read_or_refused():
    rng, outcomes = random.Random(0), set()
    for _ in range(500):
        channel = Channel(pipe := Pipe(), LIMIT)
        for _ in range(6):
            numbers = (rng.choice([0, 0, 1, 4, 8, 2**32 - 1]) for _ in range(3))
            frame = FRAME.pack(rng.choice([0, 1, 1, 1, 2, 3, 4, 9]), *numbers) + bytes(4)
            pipe.inbox.put(frame[: rng.choice([3] + [99] * 30)])
        pipe.inbox.put(None)
        try:
            for _, data in channel.messages():
                outcomes |= set() if data is None else {len(data)}
        except BrickpoolError:
            outcomes.add("refused")
        assert not channel.is_open
    assert {"refused", 4} <= outcomes <= {"refused", 4, 8}


def test_a_short_message_overtakes_a_long_one_which_can_be_dropped():
    channel = Channel(pipe := Pipe(), LIMIT)
    channel.send(1, bytes(100 * PART_BYTES))
    parts = [FRAME.unpack_from(pipe.sent.get(timeout=30)) for _ in range(SLOTS)]
    assert parts == [(Kind.PART, 1, 100 * PART_BYTES, n * PART_BYTES) for n in range(SLOTS)]
    channel.send(2, b"short")
    channel.drop(1)
    assert [pipe.sent.get(timeout=30)[0] for _ in range(2)] == [Kind.WHOLE, Kind.DROP]
    assert channel.backlog == 0
    channel.close()


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux's shared memory")
def test_a_slot_is_not_written_again_until_it_has_been_read():
    server, client = Channel(near := Pipe(), 2**27), Channel(far := Pipe(), 2**27)
    server.ring_out, offer = new_ring()
    client.ring_in = attach(offer)
    assert attach(messages.RingOffer(offer.process, offer.descriptor, bytes(16))) is None
    os.close(offer.descriptor)
    message = np.random.default_rng(0).bytes(3 * SLOTS * SLOT_BYTES + 5)
    server.send(1, message)
    wait_until(lambda: near.sent.qsize() == SLOTS)
    threading.Event().wait(0.2)  # the client is slow
    assert near.sent.qsize() == SLOTS
    assert client.ring_in.tobytes() == message[: SLOTS * SLOT_BYTES]
    far.inbox, near.inbox = near.sent, far.sent
    threading.Thread(target=list, args=(server.messages(),), daemon=True).start()
    reading = client.messages()
    assert next(reading)[1].tobytes() == message
    near.inbox.put(None)
    reading.close()


@pytest.mark.parametrize(
    ("typed", "shown", "path", "token"),
    [
        ("ws://127.0.0.1:80/a%20b?token=x-y", "ws://127.0.0.1:80/a%20b", "/a b", "x-y"),
        (' "WS://LocalHost:80/a b?token=t"\r\n', "ws://localhost:80/a%20b", "/a b", "t"),
        ("<ws://[::1]:80/a>", "ws://[::1]:80/a", "/a", ""),
        ("ssh://me@gpu:22/a b/50%?", "ssh://me@gpu:22/a b/50%?", "/a b/50%?", ""),
        ("ssh://gpu/~/a", "ssh://gpu/~/a", "~/a", ""),
        ("ssh://gpu://a", "ssh://gpu/a", "/a", ""),
    ],
)
def test_addresses(typed, shown, path, token):
    address = ServerAddress.parse(typed)
    assert (str(address), address.path, address.token) == (shown, path, token)
    assert ServerAddress.parse(shown) == address


@pytest.mark.parametrize(
    "typed",
    [
        *("ssh://-oProxyCommand=x/a", "ssh://a@-b/c", "ssh://gpu", "ssh://me:secret@gpu/a"),
        *("ws://host/a?token=secret", "ws://host:99999/a?token=secret", "ws://host:1&token=secret"),
        *("host:1/a?token=secret", "ws:/host:1/a?token=secret", "ws://host:1/a&token=secret"),
        "ws://host:1/a%3Ftoken=secret",
    ],
)
def test_a_broken_address_is_refused_without_its_secret(typed):
    with pytest.raises(BrickpoolError, match="not a whole address") as refusal:
        ServerAddress.parse(typed)
    assert "secret" not in str(refusal.value)
