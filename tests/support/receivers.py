"""Loopback servers that take what otelctx sends, and ways to wait for it."""

import itertools
import json
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.needs import ROOT

_ports_given = itertools.count(os.getpid() * 97)  # so that two runs at once start far apart


def until(probe, seconds=60):
    """Poll until `probe` returns something true. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if found := probe():
                return found
        except OSError:
            pass
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def free_port():
    """A port that stays free until it is used: the system hands out none this low, and each worker has its own."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(20_000 + worker, 30_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    while True:
        port = ports[next(_ports_given) % len(ports)]
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def run_python(source, launcher=(), **variables):
    done = subprocess.run(
        [*launcher, sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done


class Inbox:
    """Keeps every POST. It answers with `statuses` in turn and then 200, but not while `gate` is clear."""

    def __init__(self, *statuses, headers=None, port=0):
        self.posts = []
        self.gate = threading.Event()
        self.gate.set()
        inbox, answers = self, iter(statuses)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
                self.time = time.monotonic()
                inbox.posts.append(self)
                inbox.gate.wait()
                self.send_response(next(answers, 200))
                for name, value in {"content-length": "0", **(headers or {})}.items():
                    self.send_header(name, value)
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self._server.handle_error = lambda *_: None  # a sender may give up and leave
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()

    def json(self):
        return [json.loads(post.body) for post in self.posts]


def plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Collector(Inbox):
    """An OTLP receiver. `variables` point a process at it."""

    def __init__(self, protocol="http/protobuf"):
        super().__init__()
        self._grpc, self._calls = None, []
        if protocol == "grpc":
            self._serve_grpc()
        self.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    def _serve_grpc(self):
        import grpc

        def export(signal, body):
            self._calls.append((signal, body))
            self.gate.wait()
            return b""

        self._grpc = grpc.server(ThreadPoolExecutor(8))
        for signal, name in {"traces": "trace", "metrics": "metrics", "logs": "logs"}.items():
            handler = grpc.unary_unary_rpc_method_handler(lambda body, _, signal=signal: export(signal, body))
            service = f"opentelemetry.proto.collector.{name}.v1.{name.title()}Service"
            self._grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": handler})])
        self.url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._grpc.start()

    def __exit__(self, *_):
        super().__exit__()
        if self._grpc:
            self._grpc.stop(0)

    def bodies(self, signal=None):
        sent = self._calls + [(post.path.removeprefix("/v1/"), post.body) for post in self.posts]
        return [body for name, body in sent if signal in (None, name)]

    def resource_spans(self):
        from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

        return [each for body in self.bodies("traces") for each in TracesData.FromString(body).resource_spans]

    def spans(self, name=None):
        found = [span for each in self.resource_spans() for scope in each.scope_spans for span in scope.spans]
        return [span for span in found if name in (None, span.name)]

    def events(self, name=None):
        from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

        resources = [each for body in self.bodies("logs") for each in LogsData.FromString(body).resource_logs]
        found = [record for each in resources for scope in each.scope_logs for record in scope.log_records]
        return [record for record in found if name in (None, record.event_name)]

    def totals(self, name):
        """A counter's latest total in each process that reported it."""
        from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

        return {
            plain(each.resource.attributes).get("service.instance.id"): sum(p.as_int for p in metric.sum.data_points)
            for body in self.bodies("metrics")
            for each in MetricsData.FromString(body).resource_metrics
            for scope in each.scope_metrics
            for metric in scope.metrics
            if metric.name == name
        }
