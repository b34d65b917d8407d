"""Parse a folder's listing from an S3 bucket's reply or a web server's index page."""

import re
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, unquote_plus, urljoin, urlsplit
from xml.etree import ElementTree

_GENERATED = re.compile(r"<(title|h1)>\s*(index of|directory listing)", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    is_folder: dict[str, bool]
    """For each entry's name, whether it is a folder."""
    is_complete: bool
    shows_hidden: bool

    def settles(self, name: str) -> bool:
        """Whether the listing says for sure if an entry called `name` exists."""
        is_shown = self.shows_hidden or not name.startswith(".")
        return name in self.is_folder or (self.is_complete and is_shown)


def of_index_page(page: bytes, url: str) -> Listing:
    """List the page's links that lead one level below `url`, which must end in a slash."""
    text, links = page.decode(errors="replace"), _Links()
    links.feed(text)
    own, entries = urlsplit(url), {}
    for link in links.found:
        try:
            target = urlsplit(urljoin(url, link))
        except ValueError:
            continue
        path, folder = unquote(target.path), unquote(own.path)
        if target.netloc == own.netloc and re.fullmatch(re.escape(folder) + "[^/]+/?", path):
            entries[path[len(folder) :].rstrip("/")] = path.endswith("/")
    return Listing(entries, _GENERATED.search(text) is not None, False)


def of_bucket_page(page: bytes) -> tuple[list[str], str | None] | None:
    """Parse the keys and prefixes, and the next page's token. None if it is no S3 listing."""
    try:
        root = ElementTree.fromstring(page)
    except ElementTree.ParseError:
        return None
    is_cut, token = root.findtext("{*}IsTruncated"), root.findtext("{*}NextContinuationToken")
    if not root.tag.endswith("ListBucketResult") or (is_cut != "false" and not token):
        return None
    entries = (*root.iterfind("{*}Contents/{*}Key"), *root.iterfind("{*}CommonPrefixes/{*}Prefix"))
    decode = unquote_plus if root.findtext("{*}EncodingType") == "url" else str
    return [decode(entry.text or "") for entry in entries], None if is_cut == "false" else token


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link)
