"""`Address`: a remote file or folder, with as much of `Path` as discovery needs."""

import os
import posixpath
import re
import uuid
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Self
from urllib.parse import quote, unquote, urlencode, urlsplit

from napari_brickpool.core.cancellation import pause
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.remote import web
from napari_brickpool.io.remote.listings import Listing, of_bucket_page, of_index_page

AWS = "https://s3.{region}.amazonaws.com"
MAX_ENTRIES = 10_000
"""The most entries of one folder's listing that are searched."""

_ADDRESS = re.compile(r"(https?|s3)://", re.IGNORECASE)
_BUCKET_HOST = re.compile(r"https://.+\.s3([.-][a-z0-9-]+)*\.amazonaws\.com")
_MARKERS = ("meta.json", ".zattrs", ".zarray", "zarr.json", ".zgroup")
"""Files that reveal a folder on a server that gives no listings."""
_LARGEST_PAGE = 64 * MIB
_UNQUOTED = "/:@!$&'()*,;=~"
_FORBIDDEN, _NOT_FOUND, _GONE = 403, 404, 410


def is_address(text: str) -> bool:
    return _ADDRESS.match(text) is not None


@dataclass(eq=False)
class _Visit:
    """What the server has answered since an address was opened. Discovery repeats its questions."""

    login: str
    query: str
    opened_at: int = 0
    listings: dict[PurePosixPath, Listing | None] = field(default_factory=dict)
    probes: dict[PurePosixPath, bool | None] = field(default_factory=dict)
    """For each path: True for a file, False for a folder, and None if nothing is there."""
    texts: dict[PurePosixPath, bytes] = field(default_factory=dict)
    was_forbidden: bool = False
    moves: set[tuple[str, str]] = field(default_factory=set)
    """Redirects that led to the store's metadata, which shows that the whole store has moved."""
    dead_ends: dict[PurePosixPath, tuple[str, str]] = field(default_factory=dict)
    """For each file whose redirect ended in 404, that redirect."""


@dataclass(frozen=True)
class Address:
    """A remote file or folder. Its text hides the password and the query, which may be secret."""

    root: str
    """Such as https://host:8080 or s3://bucket."""
    path: PurePosixPath
    _visit: _Visit = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            parts = urlsplit(text)
            _ = parts.port
        except ValueError:
            parts = urlsplit("")
        if not parts.hostname or re.search(r"\s", parts.netloc):
            shown = re.sub(r"(?<=//)[^/]*@|\?.*", "", text)
            raise BrickpoolError(
                f"{shown!r:.200} names no host or bucket, or a bad port. Check the address."
            )
        login, _, host = parts.netloc.rpartition("@")
        if parts.scheme == "s3":  # a key is taken as it is written
            path, query = text.partition("://")[2].partition("/")[2], ""
        else:
            path, query, host = unquote(parts.path), parts.query, host.lower()
        visit = _Visit(unquote(login), query)
        return cls(f"{parts.scheme}://{host}", PurePosixPath("/"), visit) / path.lstrip("/")

    def __str__(self) -> str:
        is_literal = self.root.startswith("s3:")
        return self.root + (str(self.path) if is_literal else quote(str(self.path), _UNQUOTED))

    def __truediv__(self, name: str | PurePosixPath) -> Self:
        return replace(self, path=PurePosixPath(posixpath.normpath(self.path / name)))

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def suffix(self) -> str:
        return self.path.suffix

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.parent)

    @property
    def parents(self) -> tuple[Self, ...]:
        return tuple(replace(self, path=path) for path in self.path.parents)

    @property
    def is_in_bucket(self) -> bool:
        return self.root.startswith("s3:") or _BUCKET_HOST.fullmatch(self.root) is not None

    @property
    def was_forbidden(self) -> bool:
        """Whether a probe got 403. Buckets that forbid listing send that for missing files too."""
        return self._visit.was_forbidden

    @property
    def opened_at(self) -> int:
        """When the server first answered, by its own clock. 0 if it does not say."""
        return self._visit.opened_at

    def as_posix(self) -> str:
        return str(self)

    def resolve(self) -> Self:
        return self

    def afresh(self) -> Self:
        """Return the same address, with all remembered answers dropped except `opened_at`."""
        return replace(self, _visit=_Visit(self._visit.login, self._visit.query, self.opened_at))

    def exists(self) -> bool:
        return self._probe() is not None

    def is_file(self) -> bool:
        return self._probe() is True

    def is_dir(self) -> bool:
        if (is_file := self._probe()) is not None:
            return not is_file
        if (around := self._visit.listings.get(self.path.parent)) and around.settles(self.name):
            return False
        return self.listing() is not None or any((self / name).exists() for name in _MARKERS)

    def listing(self) -> Listing | None:
        """List the folder, or return None if the server will not. A huge bucket folder is cut."""
        if self.path not in self._visit.listings:
            listed = self._list_bucket() if self.is_in_bucket else self._read_index()
            self._visit.listings[self.path] = listed
        return self._visit.listings[self.path]

    def keys_from(self, start: str) -> list[str]:
        """List a bucket's files at any depth below here whose relative names begin with `start`."""
        keys: list[str] = []
        token: str | None = ""
        while token is not None:
            more, token = self._next_page(start, token, "")
            keys += more
        return keys

    def get(self, *, span: range | None = None, limit: int = 0) -> web.Reply | None:
        """Request the file as `web.get` does. Return None if the server says that it is absent."""
        ask = partial(self._ask, quote(str(self.path), _UNQUOTED), self._visit.query, span, limit)
        if (reply := ask()).is_just_written:
            pause(web.DATE_STEP_SECONDS)
            if (reply := ask()).is_just_written:  # still changing, so make the stamp unique
                reply = replace(reply, stamp=reply.stamp._replace(tag=str(uuid.uuid4())))
        if reply.status == _NOT_FOUND:
            if reply.redirected_to and self._move(reply) not in self._visit.moves:
                raise _lost(self)
            return None
        if reply.status not in (200, 206, 416):  # 416: the file ends before the range
            raise self._refused(reply.status)
        return reply

    def read_small(self, limit: int) -> bytes:
        if self.path not in self._visit.texts:
            if (reply := self.get(limit=limit)) is None:
                raise FileNotFoundError(str(self))
            self._visit.texts[self.path] = reply.body
            if reply.redirected_to:
                self._visit.moves.add(self._move(reply))
            self._check_none_lost()
        return self._visit.texts[self.path]

    def _move(self, reply: web.Reply) -> tuple[str, str]:
        """Give the prefix of this address that a redirect replaced, and its replacement."""
        own, other = (unquote(each).split("/") for each in (str(self), reply.redirected_to))
        while own and other and own[-1] == other[-1]:
            del own[-1], other[-1]
        return "/".join(own), "/".join(other)

    def _check_none_lost(self) -> None:
        """Raise if a file was redirected to a 404 although a sibling was served another way."""
        visit = self._visit
        for path, move in list(visit.dead_ends.items()):
            if move not in visit.moves and any(p.parent == path.parent for p in list(visit.texts)):
                raise _lost(replace(self, path=path))

    def _probe(self) -> bool | None:
        visit = self._visit
        if (around := visit.listings.get(self.path.parent)) and around.settles(self.name):
            return not around.is_folder[self.name] if self.name in around.is_folder else None
        if visit.listings.get(self.path) or not self.name:
            return False
        if self.path not in visit.probes:
            reply = self._ask(quote(str(self.path), _UNQUOTED), visit.query)
            is_page = "html" in reply.headers.get("Content-Type", "")
            is_there = reply.status == 416 or self._is_there(reply)
            # Some sites redirect every absent file to one page, which has another name.
            if reply.status == _NOT_FOUND and unquote(reply.redirected_to).endswith(
                f"/{self.name}"
            ):
                visit.dead_ends[self.path] = self._move(reply)
                self._check_none_lost()
            visit.probes[self.path] = (not is_page or reply.status == 416) if is_there else None
        return visit.probes[self.path]

    def _read_index(self) -> Listing | None:
        folder = quote(str(self.path).rstrip("/") + "/", _UNQUOTED)
        reply = self._ask(folder, self._visit.query, limit=_LARGEST_PAGE)
        is_page = self._is_there(reply, is_folder=True) and b"<" in reply.body
        return of_index_page(reply.body, self.root + folder) if is_page else None

    def _list_bucket(self) -> Listing | None:
        if (page := self._bucket_page("", "", "/")) is None:
            return None
        keys, token = page
        while token is not None and len(keys) < MAX_ENTRIES and not _shows_a_chunk(keys):
            more, token = self._next_page("", token, "/")
            keys += more
        entries = {key.rstrip("/"): key.endswith("/") for key in keys if key.strip("/")}
        return Listing(entries, token is None, True) if keys else None

    def _next_page(self, start: str, token: str, delimiter: str) -> tuple[list[str], str | None]:
        if (page := self._bucket_page(start, token, delimiter)) is None:
            raise BrickpoolError(f"The listing of {self} broke off. Try again.")
        return page

    def _bucket_page(
        self, start: str, token: str, delimiter: str
    ) -> tuple[list[str], str | None] | None:
        folder = f"{self.path}/".lstrip("/")
        query = {"list-type": "2", "encoding-type": "url", "prefix": folder + start}
        query |= {"delimiter": delimiter, "continuation-token": token}
        text = urlencode({key: value for key, value in query.items() if value}, quote_via=quote)
        reply = self._ask("/", text, limit=_LARGEST_PAGE)
        page = of_bucket_page(reply.body) if self._is_there(reply, is_folder=True) else None
        return page and ([key.removeprefix(folder) for key in page[0]], page[1])

    def _is_there(self, reply: web.Reply, *, is_folder: bool = False) -> bool:
        if reply.status in (200, 206):
            return True
        if reply.status == 401 or not (
            is_folder or reply.status in (_FORBIDDEN, _NOT_FOUND, _GONE)
        ):
            raise self._refused(reply.status)
        self._visit.was_forbidden |= reply.status == _FORBIDDEN and not is_folder
        return False

    def _ask(self, path: str, query: str, span: range | None = None, limit: int = 0) -> web.Reply:
        scheme, _, host = self.root.partition("://")
        server = f"{_endpoint(host)}/{host}" if scheme == "s3" else self.root
        url = server + path + (query and f"?{query}")
        reply = web.get(url, self, self._visit.login, span=span, limit=limit)
        self._visit.opened_at = self._visit.opened_at or reply.sent
        return reply

    def _refused(self, status: int) -> BrickpoolError:
        remedy = "The file was there, and is gone." if status == _GONE else "Check the address."
        if status == 401 and self._visit.login:
            remedy = "It does not accept that login. Check the name and the password."
        elif status == _FORBIDDEN and self._visit.texts and self.parent.listing() is None:
            remedy = (
                "It gives other files, but lets no one list them, and such a server refuses absent "
                "chunks too: an absent chunk cannot be told from a forbidden one. Ask its owner "
                "for listing rights (in S3, s3:ListBucket)."
            )
        elif status in (401, _FORBIDDEN):
            remedy = (
                "Only public buckets can be read."
                if self.is_in_bucket
                else "If it needs a login, give that as in https://USER:PASSWORD@HOST/PATH"
            )
        return BrickpoolError(f"The server refuses {self} with the status {status}. {remedy}")


def _lost(address: Address) -> BrickpoolError:
    return BrickpoolError(
        f"The server redirects {address} to a place that answers 404, so the file is lost rather "
        "than absent. Try again later, or tell the server's owner."
    )


def _shows_a_chunk(keys: list[str]) -> bool:
    """Whether a listing shows how an array's chunks are named, so that the rest can be skipped."""
    return ".zarray" in keys and any(key[:1].isdecimal() for key in keys)


def _endpoint(bucket: str) -> str:
    own = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return own.rstrip("/") if own else _regional_endpoint(AWS, bucket)


@cache
def _regional_endpoint(template: str, bucket: str) -> str:
    """Find a bucket's endpoint. Any region's reply names the right region, even a refusal."""
    url = f"{template.format(region='us-east-1')}/{bucket}?list-type=2&max-keys=1"
    region = web.get(url, f"s3://{bucket}", "", limit=MIB).headers.get("x-amz-bucket-region", "")
    return template.format(region=region if re.fullmatch("[a-z0-9-]+", region) else "us-east-1")
