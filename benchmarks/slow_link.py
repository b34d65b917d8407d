"""Pass a loopback port on through a link of limited speed, and with a delay."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

BITS_PER_SECOND, ROUND_TRIP_SECONDS = 50e6, 0.04
_PACKET_BYTES = 2**14


@contextmanager
def shaped(port: int) -> Iterator[tuple[int, subprocess.Popen[str]]]:
    """Yield the port that leads to `port`, and the link's process."""
    command = [sys.executable, __file__, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as link:
        try:
            yield int(link.stdout.readline()), link
        finally:
            link.kill()


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Packets leave one after another, and arrive half a round trip later. None is lost."""
    packets: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (packet := await packets.get())[1]:
            await asyncio.sleep(packet[0] - time.monotonic())
            writer.write(packet[1])
        writer.close()

    delivering, is_free_at = asyncio.create_task(deliver()), 0.0
    with suppress(OSError):
        while data := await reader.read(_PACKET_BYTES):
            is_free_at = max(is_free_at, time.monotonic()) + 8 * len(data) / BITS_PER_SECOND
            packets.put_nowait((is_free_at + ROUND_TRIP_SECONDS / 2, data))
    packets.put_nowait((0, b""))
    await delivering


async def _main(port: int) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await asyncio.sleep(ROUND_TRIP_SECONDS)  # TCP's own handshake
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            return writer.close()
        await asyncio.gather(_carry(reader, far_writer), _carry(far_reader, writer))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main(int(sys.argv[1])))
