"""The Hugging Face hub, its storage host and a proxy, on loopback."""

import contextlib
import hashlib
import json
import select
import socket
import threading
from collections import defaultdict, namedtuple
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO = "owner/model"
PATIENCE = 60  # seconds; bounds every wait, so that a broken test ends

Request = namedtuple("Request", "method path headers")


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


def git_sha1(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append(Request(self.command, unquote(self.path), self.headers))
        self.server.answer(self)

    do_HEAD = do_CONNECT = do_GET

    def log_message(self, *args):
        pass

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Server(ThreadingHTTPServer):
    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.requests = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, request, client_address):
        with contextlib.suppress(ConnectionError):  # clients hang up on purpose
            raise

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


class Hub(Server):
    """Serves `files` as REPO. As on the real hub, small files redirect within it and large ones to `storage`."""

    def __init__(self, tls=None):
        super().__init__(self.route, tls)
        self.storage = Server(lambda handler: self.send_file(handler, unquote(urlsplit(handler.path).path[1:])), tls)
        self.files = {}
        self.commit = "a" * 40
        self.page_size = 1000
        self.token = None  # when set, the repository is gated
        self.expired_token = None  # refused on every route
        self.overrides = defaultdict(dict)  # for a path, headers that replace the true ones
        self.faults = defaultdict(list)  # for a path, what takes the place of its next downloads
        self.downloads = []  # (path, first byte)
        self.released = threading.Event()

    def __exit__(self, *args):
        self.released.set()
        self.storage.__exit__()
        super().__exit__()

    def checksum(self, path):
        return hashlib.sha256(self.files[path]).hexdigest() if is_large(path) else git_sha1(self.files[path])

    def route(self, handler):
        url = urlsplit(handler.path)
        path = unquote(url.path)
        if self.expired_token and handler.headers["Authorization"] == f"Bearer {self.expired_token}":
            handler.reply(401, headers={"X-Error-Message": "Invalid credentials in Authorization header"})
        elif path.startswith(f"/api/models/{REPO}/tree/"):
            self.send_page(handler, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif path.startswith(f"/api/models/{REPO}/revision/"):
            siblings = [{"rfilename": name} for name in self.files]
            handler.reply(200, json.dumps({"id": REPO, "sha": self.commit, "siblings": siblings}).encode())
        elif not path.startswith((f"/{REPO}/resolve/", "/api/resolve-cache/")):
            handler.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        elif self.token and handler.headers["Authorization"] != f"Bearer {self.token}":
            handler.reply(403 if handler.headers["Authorization"] else 401, headers={"X-Error-Code": "GatedRepo"})
        elif path.startswith("/api/resolve-cache/"):
            self.send_file(handler, path.split("/", 3)[3])
        else:
            self.resolve(handler, unquote(url.path.split("/", 5)[5]))

    def entry(self, path):
        entry = {"type": "file", "path": path, "size": len(self.files[path]), "oid": git_sha1(self.files[path])}
        if is_large(path):
            oid = "*" * 64 if self.token else self.checksum(path)
            entry["lfs"] = {"oid": oid, "size": entry["size"], "pointerSize": 134}
        return entry

    def send_page(self, handler, start):
        folders = sorted({path.rpartition("/")[0] for path in self.files} - {""})
        entries = [{"type": "directory", "path": folder, "size": 0, "oid": "0" * 40} for folder in folders]
        entries += map(self.entry, self.files)
        end = start + self.page_size
        link = f'<{self.url}/api/models/{REPO}/tree/main?recursive=true&cursor={end}>; rel="next"'
        handler.reply(200, json.dumps(entries[start:end]).encode(), {"Link": link if end < len(entries) else None})

    def resolve(self, handler, path):
        if path not in self.files:
            handler.reply(404, headers={"X-Error-Code": "EntryNotFound"})
            return
        headers = {"X-Repo-Commit": self.commit, "X-Linked-Etag": f'"{self.checksum(path)}"'}
        if is_large(path):
            headers["X-Linked-Size"] = len(self.files[path])
            headers["Location"] = f"{self.storage.url}/{quote(path)}?signature=unguessable"
        else:
            headers["Location"] = f"/api/resolve-cache/{quote(path)}"
        handler.reply(302 if is_large(path) else 307, b"Redirecting", headers | self.overrides[path])

    def send_file(self, handler, path):
        data = self.files[path]
        asked = handler.headers["Range"]
        first, _, last = (asked or "bytes=0-").removeprefix("bytes=").partition("-")
        start, end = int(first), min(int(last or len(data)) + 1, len(data))
        headers = {"X-Repo-Commit": self.commit, "ETag": f'W/"{self.checksum(path)}"'} | self.overrides[path]
        headers["Content-Length"] = end - start
        if asked:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        send = Handler.reply
        if handler.command == "GET":
            self.downloads.append((path, start))
            send = self.faults[path].pop(0) if self.faults[path] else send
        send(handler, 206 if asked else 200, data[start:end], headers)


def drop_after(count, announce_length=True):
    def send(handler, status, body, headers):
        handler.reply(status, body[:count], headers if announce_length else headers | {"Content-Length": None})
        handler.close_connection = True

    return send


def stall_after(count, released):
    def send(handler, status, body, headers):
        handler.reply(status, body[:count], headers)
        released.wait(PATIENCE)
        handler.wfile.write(body[count:])

    return send


def answer_with(status, body=b"", headers=None):
    return lambda handler, *_: handler.reply(status, body, headers)


class Proxy(Server):
    """Forwards requests and tunnels to the ports of `servers`, and nowhere else."""

    def __init__(self, *servers):
        super().__init__(self.forward)
        self.ports = {server.server_port for server in servers}

    def forward(self, handler):
        url = urlsplit(f"//{handler.path}" if handler.command == "CONNECT" else handler.path)
        if url.port not in self.ports:
            handler.reply(403)
        elif handler.command == "CONNECT":
            self.tunnel(handler, url.port)
        else:
            with contextlib.closing(HTTPConnection("127.0.0.1", url.port, timeout=PATIENCE)) as upstream:
                upstream.request(handler.command, f"{url.path}?{url.query}", headers=dict(handler.headers))
                response = upstream.getresponse()
                handler.reply(response.status, response.read(), dict(response.headers))

    def tunnel(self, handler, port):
        handler.close_connection = True
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            handler.reply(200)
            peers = {handler.connection: upstream, upstream: handler.connection}
            while ready := select.select(list(peers), [], [], PATIENCE)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                peers[ready[0]].sendall(data)
