"""A real `otelctx serve`, and ways to send to it."""

import gzip
import os
import re
import signal
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from otelctx.export.forwarding.client import PATH, PROTOBUF, Encoded, request_body
from otelctx.records import wire
from otelctx.server.routes import routes
from otelctx.settings import Settings
from otelctx.storage import Store, queries
from tests.support.commands import OTELCTX


class Serving:
    """It uses the test's store, and by default analyses nothing until it is stopped."""

    def __init__(self, *arguments, port=0, wait=3600, launcher=(), **variables):
        self.process = subprocess.Popen(
            [*launcher, *OTELCTX, "serve", "--port", str(port), "--wait", str(wait), *map(str, arguments)],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.greeting = self.process.stdout.readline()
        assert self.greeting, self.process.communicate()[1]
        self.url = re.search(r"OTELCTX_SERVER=(\S+)", self.greeting)[1]
        self.port = urlsplit(self.url).port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def stop(self, status=0, how=signal.SIGTERM):
        """All that it printed."""
        self.process.send_signal(how)
        out, errors = self.process.communicate(timeout=120)
        assert self.process.returncode == status, errors
        return self.greeting + out + errors

    def post(self, body, path="/v1/logs", method="POST", **headers):
        headers = {"content_type": PROTOBUF, "content_encoding": "gzip"} | headers
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): it for name, it in headers.items()})
            response = connection.getresponse()
            return response.status, response.read()


def batch(*records):
    """A request's body. A record may be bytes already."""
    encoded = (it if isinstance(it, bytes) else wire.encode(it) for it in records)
    return gzip.compress(request_body(Encoded("shop", "web-1", data) for data in encoded), 1)


logs = routes(Settings())[PATH].readers[PROTOBUF]  # what the server makes of a decompressed body


def stored(query=queries.calls):
    with Store(Path(os.environ["OTELCTX_DB"])).reading() as db:
        found = query(db)
        return list(found) if query is queries.calls else found
