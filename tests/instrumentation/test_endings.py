"""Processes that are ended from outside: by SIGTERM, or by a platform that freezes them and kills them later."""

import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.live import finish, start, write_script
from tests.support.serving import Serving, stored

# Left to itself, the worker would then write nothing within the test.
SLOW = """
import asyncio, signal, threading, time
from otelctx.instrumentation import worker
worker.BATCH_SECONDS = 3600
"""


def run(tmp_path, url, code, status, **variables):
    return finish(start(write_script(tmp_path, SLOW + code), url, **variables), status)


def test_sigterm_still_ends_a_process_that_is_stuck_in_native_code(simulator, tmp_path):
    code = """
import ctypes
otelctx.instrument()
ask("a")
mutex, lock = ctypes.create_string_buffer(256), ctypes.CDLL(None).pthread_mutex_lock
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
lock(mutex), lock(mutex)
"""
    assert run(tmp_path, simulator.url, code, -signal.SIGTERM) == ("", "")


HANDLERS = {
    "plain": "otelctx.observe(ask)('a')",
    "async": "async def handler(): ask('a')\nasyncio.run(otelctx.observe(handler)())",
    "generator": "def handler(): yield ask('a')\nlist(otelctx.observe(handler)())",
    "raising": "try: otelctx.observe(lambda: ask('a')['absent'])()\nexcept KeyError: pass",
    "object": "class Graph:\n def invoke(self): ask('a')\notelctx.observe(Graph(), agent='graph').invoke()",
}
KILL = "\nos.kill(os.getpid(), signal.SIGKILL)"


def test_a_serverless_handler_returns_only_once_its_calls_are_sent(simulator, tmp_path):
    platforms = "AWS_LAMBDA_FUNCTION_NAME AWS_LAMBDA_RUNTIME_API FUNCTION_TARGET FUNCTIONS_WORKER_RUNTIME VERCEL"
    with Serving() as server:
        for platform, code in zip(platforms.split(), HANDLERS.values(), strict=True):
            run(tmp_path, simulator.url, code + KILL, -signal.SIGKILL, OTELCTX_SERVER=server.url, **{platform: "1"})
        server.stop()
    assert len(stored()) == len(HANDLERS)


@pytest.mark.parametrize("serverless", [False, True])
def test_nothing_else_waits(simulator, tmp_path, serverless):
    inner = "lambda: otelctx.observe(ask)('a') and os.kill(os.getpid(), signal.SIGKILL)"
    code = f"otelctx.observe({inner})()" if serverless else HANDLERS["plain"] + KILL
    run(tmp_path, simulator.url, code, -signal.SIGKILL, **{"VERCEL": "1"} if serverless else {})
    assert not list(tmp_path.glob("*.db"))


def test_lambdas_own_runtime_asks_for_the_next_event_only_once_the_calls_are_stored(simulator, tmp_path):
    pytest.importorskip("awslambdaric", reason="it is built for Linux alone")
    events = iter([b"{}"])

    class RuntimeApi(BaseHTTPRequestHandler):
        def do_GET(self):
            if not (event := next(events, None)):
                return process.kill()
            self.send_response(200)
            self.send_header("Lambda-Runtime-Aws-Request-Id", "one")
            self.send_header("Lambda-Runtime-Deadline-Ms", str(2**42))
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            return self.wfile.write(event)

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(202)
            self.end_headers()

    code = """
otelctx.instrument()
handler = lambda event, context: ask("a")
if __name__ == "__main__":
    from awslambdaric.__main__ import main
    main(["", "app.handler"])
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), RuntimeApi) as api:
        address = f"127.0.0.1:{api.server_port}"
        process = start(write_script(tmp_path, SLOW + code), simulator.url, AWS_LAMBDA_RUNTIME_API=address)
        threading.Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
        finish(process, -signal.SIGKILL)
        api.shutdown()
    assert len(stored()) == 1
