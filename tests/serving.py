"""A web server and an S3 bucket on loopback, which count what they send and fail on request."""

import base64
import gzip
import re
import sys
import threading
from email.utils import formatdate
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

BUCKET, PAGE_KEYS = "scrolls", 7


class Server(ThreadingHTTPServer):
    """Serves `folder` at `url`, and as the bucket at `s3`."""

    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.s3 = folder, f"s3://{BUCKET}"
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lists, self.stamps, self.tags, self.login = True, True, True, None
        self.retry_after, self.regions = 0, ()
        self.ageing = 1  # seconds added to each file's age, so that no client waits for a new one
        self.requests, self.faults = [], []
        self.gate, self.held = threading.Event(), 0
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def fail(self, pattern, fault, times=10**9):
        """For requests whose path matches. "stall" waits for `gate`; a number is a status.

        A pair of texts redirects to the path with the first replaced by the second.
        """
        self.faults.append(SimpleNamespace(pattern=pattern, fault=fault, left=times))

    def fault_for(self, path):
        with self._lock:
            for each in self.faults:
                if each.left and re.search(each.pattern, path):
                    each.left -= 1
                    self.held += each.fault == "stall"
                    return each.fault
        return None

    def sent(self, pattern):
        return [size for path, size in self.requests if re.search(pattern, path)]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        self.name = unquote(url.path)
        bucket = re.match(f"(/({'|'.join(server.regions)}))?/{BUCKET}(/|$)", self.name)
        is_bucket, path = bool(bucket), server.folder / self.name[bucket.end() if bucket else 1 :]
        self.fault = server.fault_for(self.name)
        if self.fault == "stall":
            server.gate.wait(120)
        login = server.login and f"Basic {base64.b64encode(server.login.encode()).decode()}"
        if self.fault == "hang up":
            self.close_connection = True
        elif login and self.headers.get("Authorization") != login:
            self.reply(401)
        elif isinstance(self.fault, int):
            self.reply(self.fault, headers={"Retry-After": server.retry_after})
        elif isinstance(self.fault, tuple):
            self.reply(302, headers={"Location": self.name.replace(*self.fault)})
        elif self.fault == "login page":
            self.reply(200, b"<html>Please log in</html>", {"Content-Type": "text/html"})
        elif is_bucket and "list-type" in url.query:
            self.list_bucket(dict(parse_qsl(url.query)))
        elif path.is_file() and not self.name.endswith("/"):
            self.send_file(path)
        elif not server.lists and (is_bucket or path.is_dir()):
            self.reply(403)
        elif is_bucket or not path.is_dir():
            self.reply(404)
        elif not self.name.endswith("/"):
            self.reply(301, headers={"Location": quote(self.name) + "/"})
        else:
            self.send_index(path)

    def reply(self, status, body=b"", headers=(), length=None):
        self.server.requests.append((self.name, len(body)))
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def send_file(self, path):
        data, status = path.read_bytes(), path.stat()
        date = formatdate(status.st_mtime - self.server.ageing)
        stamps = {"ETag": f'"{status.st_mtime_ns}"', "Last-Modified": date}
        headers = stamps if self.server.stamps else {}
        if not self.server.tags:
            del stamps["ETag"]
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        code, body = 200, data
        if self.fault == "gzip" or (self.fault == "gzip unless a range" and not asked):
            body = data = gzip.compress(data, mtime=0)
            headers["Content-Encoding"] = "gzip"
        is_whole = asked and int(asked[1]) == 0 and int(asked[2]) + 1 >= len(data)
        if (
            asked
            and self.fault != "ignore range"
            and not (is_whole and self.fault == "whole with 200")
        ):
            first, end = int(asked[1]), min(int(asked[2]) + 1, len(data))
            if first >= len(data):
                return self.reply(416)
            end -= self.fault == "narrower range"
            first += self.fault == "later range"
            headers["Content-Range"] = f"bytes {first}-{end - 1}/{len(data)}"
            code, body = 200 if self.fault == "parts with 200" else 206, data[first:end]
        self.close_connection = self.fault == "drop"
        part = body[: len(body) // 2] if self.fault in ("drop", "short body") else body
        return self.reply(code, part, headers, len(body) if self.fault == "drop" else None)

    def send_index(self, folder):
        """As nginx's: no hidden files."""
        names = [
            each.name + "/" * each.is_dir() for each in folder.iterdir() if each.name[0] != "."
        ]
        links = "".join(f'<a href="{quote(n)}">{escape(n)}</a>' for n in ("../", *names))
        page = f"<html><title>Index of {escape(self.name)}</title>{links}</html>"
        self.reply(200, page.encode(), {"Content-Type": "text/html"})

    def list_bucket(self, query):
        if not self.server.lists:
            return self.reply(403)
        root, prefix = self.server.folder, query.get("prefix", "")
        below = root / prefix.rpartition("/")[0]
        keys = (each.relative_to(root).as_posix() for each in below.rglob("*") if each.is_file())
        keys = {key for key in keys if key.startswith(prefix)}
        if "delimiter" in query:
            keys = {prefix + "".join(key[len(prefix) :].partition("/")[:2]) for key in keys}
        rest = sorted(key for key in keys if key > query.get("continuation-token", ""))
        page, is_cut = rest[:PAGE_KEYS], len(rest) > PAGE_KEYS
        entries = "".join(
            f"<CommonPrefixes><Prefix>{quote_plus(key, '/')}</Prefix></CommonPrefixes>"
            if key.endswith("/")
            else f"<Contents><Key>{quote_plus(key, '/')}</Key></Contents>"
            for key in page
        )
        more = (
            f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>" if is_cut else ""
        )
        body = (
            '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            f"<EncodingType>url</EncodingType><IsTruncated>{str(is_cut).lower()}</IsTruncated>"
            f"{more}{entries}</ListBucketResult>"
        )
        return self.reply(200, body.encode(), {"x-amz-bucket-region": "eu-north-1"})
