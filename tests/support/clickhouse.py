"""ClickHouse's HTTP interface on loopback, before its real engine: chdb runs in process, and cannot listen itself.

python -m tests.support.clickhouse FOLDER    prints its port, and serves until its input closes
"""

import base64
import io
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

USER, PASSWORD = "otelctx", "s3cret/pass#word@canary"
# What a server's HTTP handler takes for itself. Any other parameter is a setting.
TRANSPORT = {"query_id", "wait_end_of_query", "session_id", "client_protocol_version", "buffer_size"}
# The engine checks passwords and grants itself, and guards its system tables as a server's stock configuration does.
CONFIG = f"""<clickhouse>
    <user_directories><users_xml><path>{{path}}</path></users_xml><memory/></user_directories>
    <access_control_improvements>
        <select_from_system_db_requires_grant>true</select_from_system_db_requires_grant>
    </access_control_improvements>
    <users_config>{{path}}</users_config>
    <profiles><default/></profiles>
    <users>
        <default><password/></default>
        <{USER}><password>{PASSWORD}</password><access_management>1</access_management></{USER}>
    </users>
</clickhouse>"""


def url(port, database, state=None):
    return f"clickhouse://{USER}:{PASSWORD}@127.0.0.1:{port}/{database}" + (f"?state={quote(str(state))}" * bool(state))


@contextmanager
def running(folder):
    """Gives the port. It is a process of its own, because the engine does not survive a fork."""
    command, root = [sys.executable, "-m", __name__, str(folder)], Path(__file__).parents[2]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root) as process:
        yield int(process.stdout.readline())


class Handler(BaseHTTPRequestHandler):
    """`answer(body)` gives the status and the bytes of the response."""

    def do_POST(self):
        body = self.body()
        if self.headers["Content-Encoding"] == "lz4":
            import lz4.frame

            body = lz4.frame.LZ4FrameFile(io.BytesIO(body)).read()
        status, body = self.answer(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *_):
        pass


class Link(ThreadingHTTPServer):
    """Stands before the database at `direct`. Set `fault(body, forward)` to answer a request in its place."""

    def __init__(self, direct):
        port = re.search(r"127.0.0.1:(\d+)", direct)[1]

        class Forwarding(Handler):
            def answer(handler, body):
                return self.fault(body, partial(handler.forward, body))

            def forward(handler, body):
                headers = {"Authorization": handler.headers["Authorization"] or ""}
                with closing(HTTPConnection("127.0.0.1", int(port))) as connection:
                    connection.request(handler.command, handler.path, body, headers)
                    response = connection.getresponse()
                    return response.status, response.read()

        super().__init__(("127.0.0.1", 0), Forwarding)
        self.url = direct.replace(f":{port}/", f":{self.server_port}/")
        self.mend()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def mend(self):
        self.fault = lambda body, forward: forward()


class Engine(Handler):
    def answer(self, body):
        import chdb

        user, _, password = base64.b64decode(self.headers["Authorization"].split()[1]).decode().partition(":")
        try:
            engine = chdb.connect(f"{sys.argv[1]}?user={quote(user)}&password={quote(password, safe='')}")
        except Exception as error:
            return 403, str(error).encode()
        settings = {name: value for name, value in parse_qsl(urlsplit(self.path).query) if name not in TRANSPORT}
        sql, database = settings.pop("query", "").encode() + body, settings.pop("database", None)
        try:
            if database:
                engine.query(f"USE `{database}`")
            if settings:
                engine.query("SET " + ", ".join(f"{name} = '{value}'" for name, value in settings.items()))
            if insert := re.match(rb"(INSERT INTO [^\n]*) FORMAT Native\n", sql):
                with tempfile.NamedTemporaryFile() as data:
                    Path(data.name).write_bytes(sql[insert.end() :])
                    engine.query(f"{insert[1].decode()} FROM INFILE '{data.name}' FORMAT Native")
                return 200, b""
            return 200, engine.query(sql.decode(), "Native" if sql.endswith(b"Native") else "TSV").bytes() or b""
        except Exception as error:
            return 500, str(error).encode()
        finally:
            engine.close()


if __name__ == "__main__":
    import chdb

    config = Path(f"{sys.argv[1]}.xml")
    config.write_text(CONFIG.format(path=config))
    kept_open = chdb.connect(f"{sys.argv[1]}?config-file={config}")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Engine)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
    os._exit(0)
