"""The TLS options of `serve` and `dashboard`."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from otelctx.cli.refusal import refusing

if TYPE_CHECKING:
    from otelctx.server.listening import Tls

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def tls_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command is given `tls`, which has been loaded once already, or None."""

    @click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate.")
    @click.option("--tls-key", type=_FILE, help="Its private key, unless that is in the same file.")
    @wraps(command)
    def checked(tls_cert: Path | None, tls_key: Path | None, **options: Any) -> None:
        if tls_key and not tls_cert:
            raise click.UsageError("--tls-key needs --tls-cert.")
        command(tls=_loaded(tls_cert, tls_key) if tls_cert else None, **options)

    return checked


def _loaded(certificate: Path, key: Path | None) -> "Tls":
    import ssl

    from otelctx.server.listening import CannotServe, Tls

    passphrase = None

    def ask() -> str:
        nonlocal passphrase
        if not (sys.stdin and sys.stdin.isatty()):
            raise CannotServe(
                "The TLS key is encrypted, and there is no terminal to ask for its passphrase. "
                "Decrypt it: openssl pkey -in KEY -out plain.pem"
            )
        return (passphrase := str(click.prompt("The TLS key's passphrase", hide_input=True, err=True)))

    with refusing(CannotServe):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, ask)
        except OSError:
            opened = ", and the passphrase must open the key" if passphrase else ""
            raise CannotServe(f"--tls-cert and --tls-key must be a PEM certificate and its key{opened}.") from None
    return Tls(certificate, key, passphrase)
