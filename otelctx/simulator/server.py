"""The simulated provider on a loopback port."""

import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Self

from otelctx.simulator import messages
from otelctx.simulator.provider import Provider, ScriptError
from otelctx.simulator.script import Failure, Response


class Simulator(Provider):
    """A `Provider` that serves HTTP inside a `with` block.

    Anthropic clients take `url` as their base URL, and OpenAI clients `url + "/v1"`. Any API key will do.
    """

    url: str

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), name="otelctx-simulator", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._server.faults:
            raise self._server.faults[0]


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, provider: Provider) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = provider
        self.connections: set[socket.socket] = set()
        self.faults: list[ScriptError] = []


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # a client may hang up at any time
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        provider = self.server.provider
        try:
            response = provider.handle(self.path, self._body(), dict(self.headers))
        except ScriptError as fault:
            self.server.faults.append(fault)
            response = Response.plain(messages.error(Failure(400, str(fault))), 400)
        time.sleep(provider.latency)
        self.send_response(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        if self.command != "HEAD":
            for chunk in (*response.chunks, b""):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    do_GET = do_HEAD = do_POST

    def _body(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while length := int(self.rfile.readline().strip() or b"0", 16):
            body += self.rfile.read(length + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, format: str, *args: object) -> None:
        """Stay off the terminal."""
