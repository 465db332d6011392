"""The Hub's API for datasets, as https://huggingface.co/docs/hub/api has it, and a plain file server."""

import hashlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

TOKEN = "hf_SecretToken"
SIGNATURE = "SecretSignature"
DATASET = "hf://datasets/org/data"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.route, self.query = urlsplit(self.path).path, parse_qs(urlsplit(self.path).query)
        self.server.requests.append((self.path, dict(self.headers)))
        status, headers, body = self.server.before(self) or self.server.answer(self)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.close_connection = headers.get("Content-Length", len(body)) != len(body)
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # (path, headers)
        self.before = lambda request: None  # may give (status, headers, body) in place of the true answer
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A reader hangs up on a range that it has had enough of."""

    def server_close(self):
        self.shutdown()
        super().server_close()


def ranged(request, data, headers):
    if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
        return 200, headers, data
    start, stop = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
    if start >= len(data):
        return 416, {"Content-Range": f"bytes */{len(data)}"}, b""
    return 206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}, data[start:stop]


class FileServer(Server):
    def __init__(self):
        super().__init__()
        self.files, self.has_ranges = {}, True
        self.signature = None  # if set, what the query must hold
        self.headers_of = lambda data: {"ETag": f'"{hashlib.md5(data).hexdigest()}"'}

    def answer(self, request):
        if self.signature and request.query.get("Signature") != [self.signature]:
            return 403, {}, b"Request has expired"
        if (data := self.files.get(unquote(request.route[1:]))) is None:
            return 404, {}, b"Not found"
        headers = self.headers_of(data)
        return ranged(request, data, headers) if self.has_ranges else (200, headers, data)


def error(status, code):
    return status, {"X-Error-Code": code}, json.dumps({"error": code}).encode()


def describe(path, data):
    """Tables and compressed files are kept in LFS, as the Hub's .gitattributes has it."""
    entry = {"type": "file", "path": path, "size": len(data)}
    if not path.endswith((".parquet", ".gz", ".zst")):
        return entry | {"oid": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()}
    sha256 = hashlib.sha256(data).hexdigest()
    lfs = {"oid": sha256, "size": len(data), "pointerSize": 134}
    return entry | {"oid": hashlib.sha1(sha256.encode()).hexdigest(), "lfs": lfs, "xetHash": sha256[::-1]}


class Hub(Server):
    """Holds the dataset org/data. Its large files lie on another host, behind signed addresses."""

    def __init__(self):
        super().__init__()
        self.cdn = FileServer()
        self.cdn.signature = SIGNATURE
        self.commits, self.refs = {}, {}
        self.access, self.page_size = "public", 1000

    def commit(self, changes, ref="main"):
        """None deletes a file."""
        files = self.commits.get(self.refs.get(ref), {}) | changes
        self.refs[ref] = sha = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[sha] = {path: data for path, data in files.items() if data is not None}
        return sha

    def counts(self):
        """Since the last call. The Hub limits the first two."""
        found = Counter("file" if "/resolve" in path else "api" for path, _ in self.requests)
        found["cdn"] = len(self.cdn.requests)
        self.requests, self.cdn.requests = [], []
        return found

    def answer(self, request):
        asked = re.fullmatch(
            r"/(api/|api/resolve-cache/|)datasets/([^/]+/[^/]+)/(?:(revision|tree|resolve)/)?([^/]+)/?(.*)",
            request.route,
        )
        if not asked:
            return 404, {}, b""
        _, name, call, revision, path = asked.groups()
        token = request.headers.get("Authorization")
        if token not in (None, f"Bearer {TOKEN}"):
            return 401, {"X-Error-Message": "Invalid credentials in Authorization header"}, b""
        if name != "org/data" or (self.access == "private" and not token):
            invalid = 401, {"X-Error-Message": "Invalid username or password."}, b""
            return error(404, "RepoNotFound") if token else invalid
        sha = self.refs.get(unquote(revision), revision)
        if sha not in self.commits:
            return error(404, "RevisionNotFound")
        if call == "revision":
            return 200, {}, json.dumps({"id": name, "sha": sha}).encode()
        if call == "tree":
            return self._tree(request, self.commits[sha], unquote(path))
        if self.access == "gated" and not token:  # anybody may list such a dataset
            return error(401, "GatedRepo")
        return self._resolve(request, sha, unquote(path), is_cached=not call)

    def _tree(self, request, files, folder):
        prefix, entries = f"{folder}/" if folder else "", {}
        for path in (path for path in sorted(files) if path.startswith(prefix)):
            for slash in re.finditer("/", path[len(prefix) :]):
                above = path[: len(prefix) + slash.start()]
                entries[above] = {"type": "directory", "path": above, "oid": "0" * 40, "size": 0}
            entries[path] = describe(path, files[path])
        if not entries:
            return error(404, "EntryNotFound")
        is_deep = request.query["recursive"][0].lower() == "true"
        found = [entry for path, entry in entries.items() if is_deep or "/" not in path[len(prefix) :]]
        start = int(request.query.get("cursor", [0])[0])
        stop = start + self.page_size
        link = f'<{self.url}{request.route}?recursive={is_deep}&cursor={stop}>; rel="next"'
        return 200, {"Link": link if found[stop:] else None}, json.dumps(found[start:stop]).encode()

    def _resolve(self, request, sha, path, is_cached):
        if (data := self.commits[sha].get(path)) is None:
            return error(404, "EntryNotFound")
        entry = describe(path, data)
        etag = '"{}"'.format(entry.get("lfs", entry)["oid"])
        if is_cached:
            return ranged(request, data, {"ETag": etag, "X-Repo-Commit": sha})
        headers = {"X-Repo-Commit": sha, "X-Linked-Etag": etag}
        if "lfs" not in entry:
            return (
                307,
                headers | {"Location": f"/api/resolve-cache/datasets/org/data/{sha}/{quote(path)}"},
                b"",
            )
        self.cdn.files[entry["xetHash"]] = data
        signed = f"{self.cdn.url}/{entry['xetHash']}?Signature={self.cdn.signature}"
        return 302, headers | {"Location": signed, "X-Linked-Size": len(data)}, b""

    def server_close(self):
        self.cdn.server_close()
        super().server_close()
