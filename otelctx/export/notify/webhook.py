"""Posts alerts to a URL that is itself a secret.

It uses urllib because httpx and urllib3 log every URL, and it switches OpenTelemetry's instrumentations off meanwhile.
"""

import base64
import time
import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

import msgspec
from opentelemetry.instrumentation.utils import suppress_instrumentation

from otelctx.export.notify.messages import webhook_body
from otelctx.export.retries import retry_after
from otelctx.faults import log
from otelctx.records.events import Alert

TIMEOUT = 10
PAUSES = (0.25, 0.5, 1, 2, 4, 8, 15, 30)  # seconds before each retry


def post(url: str, alert: Alert) -> None:
    pauses = iter(PAUSES)
    while True:
        asked = 0.0
        try:
            with suppress_instrumentation():
                urllib.request.build_opener(_NoRedirects).open(_request(url, alert), timeout=TIMEOUT).close()
            return
        except HTTPError as refusal:
            refusal.close()
            fault, transient = f"HTTP {refusal.code}", refusal.code in (408, 429) or refusal.code >= 500
            asked = retry_after(refusal.headers.get("Retry-After"))
        except (OSError, HTTPException) as error:  # only the type: the message may quote the URL
            fault, transient = type(getattr(error, "reason", error)).__name__, True
        except ValueError:
            fault, transient = "the `webhook` setting is not an http(s) URL", False
        if not transient or (pause := next(pauses, None)) is None:
            log.warning("otelctx: an alert was not delivered to the webhook: %s.", fault)
            return
        time.sleep(max(pause, asked))


def _request(url: str, alert: Alert) -> urllib.request.Request:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError
    headers = {"Content-Type": "application/json", "User-Agent": "otelctx"}
    user, _, host = parts.netloc.rpartition("@")
    if user:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(user).encode()).decode()}"
    body = msgspec.json.encode(webhook_body(alert))
    return urllib.request.Request(parts._replace(netloc=host).geturl(), body, headers)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with an empty GET, and call that success."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None
