"""For tests of live calls: a server that sends exactly the bytes it is given, and small agents to observe."""

import json
import os
import struct
import subprocess
import sys
import textwrap
import threading
import time
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "claude-sonnet-4-5"
MANUAL = "Answer from the manual, and quote the section that you used. " * 200
PATIENCE = 60


@dataclass
class Canned:
    chunks: list[bytes]
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "application/json"})
    status: int = 200
    then: str = "end"  # or "cut" the connection, "stall" after the chunks, or stay "silent" from the start

    @classmethod
    def json(cls, data, status=200, **headers):
        return cls([json.dumps(data).encode()], {"content-type": "application/json", **headers}, status)

    @classmethod
    def sse(cls, *events, then="end"):
        chunks = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
        return cls(chunks, {"content-type": "text/event-stream"}, then=then)

    @property
    def body(self):
        return b"".join(self.chunks)


class Server(ThreadingHTTPServer):
    """Gives its `replies` in order, and the last one for ever."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = [Canned.json({})]
        self.bodies = []
        self.headers = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        while self.headers.get("transfer-encoding") and (
            chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
        ):
            body += chunk
        server.bodies.append(body)
        server.headers.append(dict(self.headers))
        reply = server.replies.pop(0) if len(server.replies) > 1 else server.replies[0]
        if reply.then != "silent":
            self.send_response(reply.status)
            for name, value in (reply.headers | {"transfer-encoding": "chunked"}).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in reply.chunks + [b""] * (reply.then == "end"):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if reply.then in ("stall", "silent"):
            server.closing.wait()
        self.close_connection = reply.then != "end"

    do_GET = do_POST

    def log_message(self, *_):
        pass


def aws_frame(name, payload, header=":event-type"):
    headers = b"".join(
        bytes([len(key)]) + key.encode() + b"\x07" + struct.pack(">H", len(value)) + value.encode()
        for key, value in {header: name, ":message-type": "event"}.items()
    )
    data = json.dumps(payload, indent=1).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return frame + struct.pack(">I", zlib.crc32(frame))


class Collector:
    """An output that keeps what it is given."""

    def __init__(self):
        self.results = []
        self.counts = Counter()

    def write(self, results):
        self.results += results

    def count(self, what, n=1):
        self.counts[what] += n

    def flush(self, timeout):
        pass

    close = flush

    @property
    def calls(self):
        return [result.analysed for result in self.results if result.analysed]

    @property
    def causes(self):
        return [call.cache_break and call.cache_break.cause for call in self.calls]


def request(system=MANUAL, messages=None):
    """Arguments for `messages.create`, cached the way the provider recommends."""
    return {
        "model": MODEL,
        "max_tokens": 100,
        "system": [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}],
        "messages": messages or [{"role": "user", "content": "Hello"}],
        "cache_control": {"type": "ephemeral"},
    }


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


# Scripts use plain httpx2, which loads in a fraction of the time that an SDK does.
_PRELUDE = f"""
import os, sys
import httpx2, otelctx

def ask(*texts, system={MANUAL!r}):
    messages = [{{"role": ("user", "assistant")[i % 2], "content": text}} for i, text in enumerate(texts)]
    body = {{"model": {MODEL!r}, "max_tokens": 9, "system": system, "messages": messages}}
    body["cache_control"] = {{"type": "ephemeral"}}
    with httpx2.Client(verify=False) as client:
        return client.post(os.environ["URL"] + "/v1/messages", json=body).raise_for_status().json()
"""


def write_script(folder, code, name="app.py"):
    """A program that has `ask(*texts)`, which makes a model call to the server named by `URL`."""
    (folder / name).write_text(_PRELUDE + textwrap.dedent(code))
    return folder / name


def start(script, url, *args, **variables):
    return subprocess.Popen(
        [sys.executable, script, *args],
        env=os.environ | {"URL": url} | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """Its output and its errors."""
    try:
        out, errors = process.communicate(timeout=2 * PATIENCE)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return out, errors


def report():
    """What `otelctx report --json` says of the test's store."""
    command = [sys.executable, "-m", "otelctx", "report", "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
