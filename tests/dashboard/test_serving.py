"""`otelctx dashboard` as a process: where it listens, whom it answers, and how it refuses to start."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import needs
from tests.support.browser import serving
from tests.support.commands import otelctx


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """With Streamlit settings of the user's own, which must not count."""
    folder = tmp_path_factory.mktemp("serving")
    (folder / ".streamlit").mkdir()
    (folder / ".streamlit/config.toml").write_text('[server]\naddress = "0.0.0.0"\nbaseUrlPath = "elsewhere"\n')
    with serving(folder, STREAMLIT_SERVER_ADDRESS="0.0.0.0", STREAMLIT_SERVER_BASE_URL_PATH="elsewhere") as served:
        yield served


def listening(pid):
    """The addresses that a process listens on."""
    process = Path(f"/proc/{pid}")
    if not process.exists():
        needs.missing("/proc is absent")
    held = {str(file.readlink()) for file in (process / "fd").iterdir() if file.exists()}
    tables = [table for name in ("tcp", "tcp6") if (table := process / "net" / name).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    found = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]
    return [(".".join(map(str, bytes.fromhex(host)[::-1])), int(port, 16)) for host, port in found]


def test_it_listens_on_loopback_only(served):
    assert listening(served.process.pid) == [("127.0.0.1", urlsplit(served.url).port)]


@pytest.mark.parametrize(
    ("headers", "status"),
    [({}, 200), ({"Host": "localhost"}, 200), ({"Host": "other.test"}, 403), ({"Origin": "http://other.test"}, 403)],
)
def test_it_answers_its_own_pages_and_no_other_site(served, headers, status):
    with closing(HTTPConnection(urlsplit(served.url).netloc, timeout=90)) as connection:
        connection.request("GET", "/_stcore/host-config", headers=headers)
        assert connection.getresponse().status == status


ASK_AS = """
import encodings.idna, http.client, os, socket, sys
address, user, family = sys.argv[1:]
os.setuid(int(user))
for headers in {}, {"X-Forwarded-For": "127.0.0.1"}:  # as a web server in front would add
    connection = http.client.HTTPConnection(address, timeout=90)
    if family == "IPv6":  # as Java's sockets are
        connection.sock = socket.create_connection((f"::ffff:{connection.host}", connection.port), 90)
    connection.request("GET", "/", headers=headers)
    print(connection.getresponse().status)
"""


@pytest.mark.parametrize(
    ("user", "family", "status"), [(0, "IPv4", "200"), (65534, "IPv4", "403"), (65534, "IPv6", "403")]
)
def test_it_answers_no_other_user_of_the_machine(served, user, family, status):
    if sys.platform != "linux" or os.geteuid():
        needs.missing("acting as another user needs root, on Linux")
    command = [sys.executable, "-c", ASK_AS, urlsplit(served.url).netloc, str(user), family]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == [status] * 2


def test_ctrl_c_stops_it_cleanly(tmp_path):
    with serving(tmp_path) as served:
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(90) == 0


def test_a_busy_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        done = otelctx("dashboard", "--no-browser", "--port", port, status=2)
    assert done.stderr == f"otelctx: Cannot listen on 127.0.0.1, port {port}: address already in use.\n"


def test_a_file_that_is_no_store_is_one_line(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Buy milk.\n" * 100)
    (line,) = otelctx("dashboard", "--no-browser", status=2, OTELCTX_DB=str(notes)).stderr.splitlines()
    assert str(notes) in line
    assert "not an otelctx store" in line


@pytest.mark.parametrize("absent", ["streamlit", "plotly"])
def test_without_the_extra_it_says_what_to_install(absent):
    script = f"import sys; sys.modules[{absent!r}] = None; from otelctx.cli import main; main()"
    command = [sys.executable, "-c", script, "dashboard", "--no-browser"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "pip install 'otelctx[dashboard]'" in line
