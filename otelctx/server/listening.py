"""Where the server or the dashboard listens: on loopback unless there is a token, and with TLS if it is asked for."""

import ipaddress
import os
import socket
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn


class CannotServe(Exception):
    """The message says what to change."""


class Tls(NamedTuple):
    certificate: Path
    key: Path | None
    passphrase: str | None


class Endpoint(NamedTuple):
    host: str
    port: int
    tls: Tls | None = None


def listen(address: Endpoint, token: str | None) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        if not ((token and token.strip()) or ipaddress.ip_address(where[0]).is_loopback):
            raise CannotServe(
                f"To listen on {address.host}, set OTELCTX_TOKEN to a secret. Whoever connects will need it."
            )
        return socket.create_server(where, family=family)
    except (socket.gaierror, UnicodeError):
        raise CannotServe(f"Cannot listen on {address.host!r}: it is not an address or a known name.") from None
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise CannotServe(f"Cannot listen on {address.host}, port {address.port}: {reason}.") from None


def configured(app: Any, address: Endpoint, **options: Any) -> uvicorn.Config:
    if tls := address.tls:
        options |= {"ssl_certfile": tls.certificate, "ssl_keyfile": tls.key, "ssl_keyfile_password": tls.passphrase}
    return uvicorn.Config(app, log_level="error", access_log=False, server_header=False, **options)


def url_of(address: Endpoint, listener: socket.socket) -> str:
    port = listener.getsockname()[1]
    host = socket.gethostname() if address.host in ("0.0.0.0", "::") else address.host
    return f"{'https' if address.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
