"""The TLS options, which `serve` and `dashboard` share."""

import os
import pty
import signal
import subprocess

import pytest

from otelctx.export.forwarding.client import Client, Encoded
from otelctx.records import wire
from tests.support.calls import conversation
from tests.support.commands import OTELCTX
from tests.support.needs import program


@pytest.fixture(scope="module")
def encrypted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    certificate, key = folder / "cert.pem", folder / "key.pem"
    options = "req -x509 -newkey rsa:2048 -passout pass:sesame -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *options.split(), "-out", certificate, "-keyout", key], capture_output=True)
    return "--tls-cert", certificate, "--tls-key", key


@pytest.mark.parametrize("command", ["serve", "dashboard"])
def test_files_that_cannot_be_used_are_refused_in_words(command, encrypted):
    for options, cause in [
        (encrypted, "is encrypted"),
        (encrypted[:2], "a PEM certificate and its key"),
        (encrypted[2:], "needs --tls-cert"),
    ]:
        done = subprocess.run([*OTELCTX, command, *options], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("passphrase", ["sesame", "wrong"])
def test_a_terminal_is_asked_for_the_passphrase(encrypted, monkeypatch, passphrase):
    monkeypatch.setenv("SSL_CERT_FILE", str(encrypted[1]))
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*OTELCTX, "serve", "--port", "0", *encrypted], start_new_session=True, **streams) as server:
        try:
            while server.stderr.read(1) not in (b":", b""):
                pass
            os.write(keyboard, f"{passphrase}\n".encode())
            url = server.stdout.readline().decode().strip().partition("=")[2]
            if passphrase == "wrong":
                assert b"the passphrase must open the key" in server.stderr.read()
            else:
                assert Client(url, None).post([Encoded(None, None, wire.encode(*conversation(1)))]).trouble == ""
        finally:
            server.send_signal(signal.SIGKILL)
            os.close(keyboard)
            os.close(terminal)
