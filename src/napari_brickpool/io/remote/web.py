"""Make one HTTP GET request, retry it after transient failures, and validate the reply."""

import os
import random
import re
import ssl
import threading
from calendar import timegm
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from functools import cache, partial, reduce
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from napari_brickpool.core.cancellation import POLL_SECONDS, abandonable, check_stop, pause
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import KIB, format_size
from napari_brickpool.io.confinement import check_served

ATTEMPTS = 7
FIRST_PAUSE_SECONDS = 0.25
"""The pause before the first retry. It doubles with each further one."""
TIMEOUT_SECONDS = 20.0
CONNECTIONS = 24
"""The most connections to one server, over all threads."""
DATE_STEP_SECONDS = 1.0

_LONGEST_PAUSE_SECONDS = 60
_PIECE_BYTES = 256 * KIB
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_REDIRECTS_ONLY = urllib3.Retry(
    total=None, connect=False, read=False, other=0, redirect=8, respect_retry_after_header=False
)


class Stamp(NamedTuple):
    """Tells one version of a file from the next."""

    size: int
    modified: int
    """Nanoseconds since the epoch; 0 if that is not known."""
    tag: str = ""
    """A server's ETag, or a local file's inode with the time of its last change."""

    @property
    def is_telling(self) -> bool:
        return bool(self.modified or self.tag)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes
    stamp: Stamp
    """The stamp of the whole file, even if `body` is a part."""
    redirected_to: str = ""
    """Where redirects led, without the query. Empty if there were none."""

    @property
    def is_encoded(self) -> bool:
        return _is_encoded(self.headers)

    @property
    def sent(self) -> int:
        """When the server sent the reply, in nanoseconds since the epoch by its own clock."""
        return _time_in(self.headers, "Date")

    @property
    def is_just_written(self) -> bool:
        """Whether the file could still be rewritten under the same stamp.

        Dates count whole seconds. An ETag does not help: nginx makes it from the date, and Tornado
        keeps a file's first one.
        """
        return self.status in (200, 206) and 0 < self.stamp.modified == self.sent


class _Transient(Exception):
    """A failure after which the request is tried again."""

    def __init__(self, cause: str, asked_pause: float = 0) -> None:
        super().__init__(cause)
        self.asked_pause = asked_pause


class _Server:
    def __init__(self, scheme: str, host: str) -> None:
        self.turns = threading.Semaphore(CONNECTIONS)
        self.was_reached = self.has_answered = False
        authorities = os.environ.get("SSL_CERT_FILE") or certifi.where()
        if scheme == "https" and not os.path.isfile(authorities):  # noqa: PTH113 (Path's can raise)
            raise BrickpoolError(
                f"SSL_CERT_FILE names {authorities}, which is no file. Correct it."
            )
        proxy = None if proxy_bypass(host) else getproxies().get(scheme)
        if proxy is None:
            self.pool = urllib3.PoolManager(maxsize=CONNECTIONS, ca_certs=authorities)
            return
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        login = unquote(urlsplit(proxy).netloc.rpartition("@")[0])
        headers = urllib3.make_headers(proxy_basic_auth=login or None)
        self.pool = urllib3.ProxyManager(
            proxy, proxy_headers=headers, maxsize=CONNECTIONS, ca_certs=authorities
        )


def get(url: str, name: object, login: str, *, span: range | None = None, limit: int = 0) -> Reply:
    """Fetch the bytes in `span`, or the whole file up to `limit`, or with neither only its stamp.

    Messages show `name`, which holds no secret. A refusal such as 404 is returned, not raised.
    """
    check_served(name)
    server = _server(*urlsplit(url)[:2], os.getpid())
    request = partial(_attempt, server, url, name, login, span, limit)
    for attempt in range(ATTEMPTS):
        try:
            return abandonable(request)
        except _Transient as failure:
            cause = str(failure)
            if not server.was_reached:  # more likely a mistyped address than a passing fault
                raise BrickpoolError(
                    f"Cannot reach {name}: {cause}. Check the address and the network."
                ) from None
            if attempt + 1 < ATTEMPTS:
                own_pause = FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.75, 1.25)
                pause(min(max(own_pause, failure.asked_pause), _LONGEST_PAUSE_SECONDS))
    hint = ", or with https://" if url.startswith("http:") and not server.has_answered else ""
    raise BrickpoolError(
        f"Cannot read {name}: {cause}, in the last of {ATTEMPTS} attempts. Try again later{hint}."
    )


@cache
def _server(scheme: str, host: str, process: int) -> _Server:
    """Give a server's connection pool. It is cached by process, so that a fork gets its own."""
    return _Server(scheme, host)


def _attempt(
    server: _Server, url: str, name: object, login: str, span: range | None, limit: int
) -> Reply:
    headers = urllib3.make_headers(user_agent="napari-brickpool", basic_auth=login or None)
    headers["Accept-Encoding"] = "identity"
    if not limit:
        headers["Range"] = f"bytes={span.start}-{span.stop - 1}" if span else "bytes=0-0"
    check_stop()
    while not server.turns.acquire(timeout=POLL_SECONDS):
        check_stop()
    try:
        response = server.pool.request(
            "GET",
            url,
            headers=headers,
            preload_content=False,
            retries=_REDIRECTS_ONLY,
            timeout=TIMEOUT_SECONDS,
        )
        try:
            server.was_reached = server.has_answered = True
            steps = response.retries.history if response.retries else ()
            last = reduce(urljoin, (step.redirect_location or "" for step in steps), url)
            moved = last.partition("?")[0] if steps else ""
            return replace(_reply(response, name, span, limit), redirected_to=moved)
        finally:
            if (unread := response.length_remaining) is None or unread > _PIECE_BYTES:
                response.close()
            else:
                response.drain_conn()
            response.release_conn()
    except (exceptions.HTTPError, OSError) as error:
        server.was_reached |= isinstance(error, exceptions.ProtocolError)
        raise _Transient(_cause_of(error)) from None
    finally:
        server.turns.release()


def _reply(response: BaseHTTPResponse, name: object, span: range | None, limit: int) -> Reply:
    status, headers = response.status, response.headers
    if status in (408, 429) or status >= 500:
        asked = 0.0
        with suppress(exceptions.InvalidHeader):
            asked = _REDIRECTS_ONLY.get_retry_after(response) or 0
        raise _Transient(f"the server answered {status} {response.reason or ''}".strip(), asked)
    # Recognise a range by its header and not its status, because rclone sends ranges with 200.
    part = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
    size = int(part[3]) if part else (response.length_remaining or 0) * (status == 200)
    if status not in (200, 206) or not (span or limit):
        return Reply(status, headers, b"", _stamp(size, headers))
    if span is None:
        if status == 206 or (part and int(part[2]) + 1 - int(part[1]) != size):
            raise BrickpoolError(f"The server sent only a part of {name}. Use another server.")
        body = _body(response, name, limit)
        return Reply(status, headers, body, _stamp(len(body), headers))
    # Tornado, and so Jupyter, answers a range that is the whole file as if none had been asked for.
    if part is None and span.start == 0 and 0 < size <= len(span) and not _is_encoded(headers):
        return Reply(status, headers, _body(response, name, len(span)), _stamp(size, headers))
    if part is None or _is_encoded(headers):
        raise BrickpoolError(
            f"The server of {name} ignores byte ranges. Download the whole folder and open the "
            "copy, or use a server that supports Range."
        )
    if (int(part[1]), int(part[2]) + 1) != (span.start, min(span.stop, size)):
        raise BrickpoolError(
            f"The server was asked for the bytes {span.start}-{span.stop - 1} of {name}, and sent "
            f"{part[1]}-{part[2]}. Use another server, or download the whole folder."
        )
    body = _body(response, name, len(span))
    if len(body) != int(part[2]) + 1 - span.start:
        raise _Transient(f"the reply was short: {len(body):,} of {len(span):,} bytes")
    return Reply(status, headers, body, _stamp(size, headers))


def _body(response: BaseHTTPResponse, name: object, limit: int) -> bytes:
    pieces: list[bytes] = []
    size = 0
    while size + (response.length_remaining or 0) <= limit:
        if not (piece := response.read(_PIECE_BYTES)):
            return b"".join(pieces)
        check_stop()
        pieces.append(piece)
        size += len(piece)
    raise BrickpoolError(
        f"The reply for {name} is longer than the {format_size(limit)} that it can be. It cannot "
        "be the right file. Check the address."
    )


def _stamp(size: int, headers: Mapping[str, str]) -> Stamp:
    """Make a reply's stamp. A compressed reply's size is left out, since it has two sizes."""
    tag = headers.get("ETag", "").removeprefix("W/")
    return Stamp(0 if _is_encoded(headers) else size, _time_in(headers, "Last-Modified"), tag)


def _is_encoded(headers: Mapping[str, str]) -> bool:
    return headers.get("Content-Encoding", "identity") != "identity"


def _time_in(headers: Mapping[str, str], name: str) -> int:
    with suppress(KeyError, ValueError, OverflowError):
        return timegm(parsedate_to_datetime(headers[name]).utctimetuple()) * 10**9
    return 0


def _cause_of(error: BaseException) -> str:
    """Describe a network error briefly. urllib3's own text would show the whole URL."""
    cause = getattr(error, "reason", None) if isinstance(error, exceptions.MaxRetryError) else error
    if isinstance(cause, exceptions.NameResolutionError):
        return "the host's name is not known"
    if isinstance(cause, exceptions.NewConnectionError):
        return "no connection could be made"
    if isinstance(cause, exceptions.TimeoutError):
        return f"the server was silent for {TIMEOUT_SECONDS:g} s"
    if isinstance(cause, exceptions.ProtocolError):
        return "the connection was dropped"
    if isinstance(cause, exceptions.SSLError):
        if isinstance(inner := cause.args[0], ssl.SSLCertVerificationError):
            return (
                f"its certificate is not trusted ({inner.verify_message}; SSL_CERT_FILE can name "
                "an authority of your own)"
            )
        if "WRONG_VERSION_NUMBER" in str(inner):
            return "it does not speak TLS (try http://)"
    if isinstance(cause, exceptions.ProxyError):
        return "the proxy cannot be used"
    return str(cause)[:200]
