"""A loopback server for downloads."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`, with the fault that `server.faults` has for the start of the path."""

    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        fault = next((f for path, f in server.faults.items() if self.path.startswith(path)), None)
        if fault == "not found":
            self.send_error(404)
            return
        if fault in ("silence", "slow"):
            server.closing.wait(0.3 if fault == "slow" else 30)
        whole = server.files[self.path]
        size, half = len(whole), whole[: len(whole) // 2]
        length, body = {
            "cut": (size, half),
            "stall": (size, half),
            "claims more": (size + 10, whole),
            "claims less": (len(half), whole),
            "cut without length": (None, half),
            "cut chunks": (None, b"%x\r\n%b\r\n" % (len(half), half)),
            "login page": (None, b"<!DOCTYPE html><html>Sign in</html>"),
            "changed byte": (size, whole[:200] + bytes([whole[200 % size] ^ 1]) + whole[201:]),
        }.get(fault, (size, whole))
        with suppress(ConnectionError):
            self.send_response(200)
            if length is not None:
                self.send_header("Content-Length", length)
            if fault == "cut chunks":
                self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(body[:size] if fault == "changed byte" else body)
        if fault == "stall":
            server.closing.wait(30)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.asked, server.closing = {}, {}, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()
