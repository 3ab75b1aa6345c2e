"""Who may connect. These guards stand before every route, the WebSocket and downloads included."""

import secrets
import time
from collections import deque
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import parse_qs, urlsplit

from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from .peer import is_another_user

LONGEST_FORM = 4096  # bytes
TRIES = 10  # wrong tokens that one address may give in a minute: enough for a person, and too few for guessing
ALL_TRIES = 1000  # from all addresses together, which also bounds the memory that they take
MINUTE = 60
FORM = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Sign in · otelctx</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<form method="post" style="font: 1rem/1.5 sans-serif; max-width: 20rem; margin: 15vh auto; display: grid; gap: 0.7rem">
<h1>otelctx</h1><label for="token">Enter this dashboard's <code>OTELCTX_TOKEN</code></label>
<input id="token" name="token" type="password" required autofocus style="font: inherit; padding: 0.4rem">
<button style="font: inherit; padding: 0.4rem">Sign in</button><p role="alert">{problem}</p></form></html>"""


class AccessGuard:
    """With a token, it admits those who have signed in. Without one, only this user, by this machine's own names.

    Either way it turns away other sites that the user has open, even one whose name has been pointed at this machine.
    """

    def __init__(self, app: ASGIApp, token: str | None, port: int) -> None:
        self._app, self._token = app, token
        self._cookie = f"otelctx-{port}"  # browsers share a host's cookies between its ports
        self._session = secrets.token_urlsafe(32)  # it says nothing about the token, and ends with the process
        self._wrong: deque[tuple[float, str]] = deque()  # the time and address of each recent wrong token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(HTTPConnection(scope), receive)
        if refusal and scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, asked: HTTPConnection, receive: Receive) -> Response | None:
        host = asked.headers.get("host", "")
        if asked.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("The dashboard does not answer other sites.", 403)
        if not self._token:
            if asked.client and is_another_user(asked.client, asked.scope["server"]):  # who may not read the store
                return PlainTextResponse("This is another user's dashboard. To share it, set OTELCTX_TOKEN.", 403)
            return None if _is_loopback(host) else PlainTextResponse("Open it at 127.0.0.1 or localhost.", 403)
        cookie = asked.cookies.get(self._cookie, "")
        signed_in = compare_digest(cookie.encode(), self._session.encode())
        if asked.scope.get("method") != "POST":
            return None if signed_in else _form("The dashboard has restarted. Sign in again." if cookie else "")
        # Only the form posts. It may have been left open while the reader signed in on another tab.
        if not signed_in:
            offered = await _offered(Request(asked.scope, receive))
            if refusal := self._try(offered, self._token, asked.client.host if asked.client else ""):
                return refusal
        # A relative address keeps the page that was asked for, and cannot lead to another site.
        back = RedirectResponse(f"?{asked.scope['query_string'].decode('latin-1')}", 303)
        back.set_cookie(self._cookie, self._session, httponly=True, secure=asked.scope["scheme"] == "https")
        return back

    def _try(self, offered: str, token: str, address: str) -> Response | None:
        """Past the limit even the right token is refused, or the answer would still tell a guesser which it is."""
        now = time.monotonic()
        while self._wrong and self._wrong[0][0] <= now - MINUTE:
            self._wrong.popleft()
        if len(self._wrong) >= ALL_TRIES or sum(who == address for _, who in self._wrong) >= TRIES:
            return _form("Too many wrong tokens. Wait a minute, then try again.", 429)
        if compare_digest(offered.encode(), token.encode()):
            return None
        self._wrong.append((now, address))
        return _form("That is not the token.")


def _form(problem: str, status: int = 401) -> Response:
    return HTMLResponse(FORM.format(problem=problem), status)


async def _offered(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > LONGEST_FORM:
            return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0].strip()


def _is_loopback(host: str) -> bool:
    try:
        return (name := urlsplit(f"//{host}").hostname) == "localhost" or ip_address(name or "").is_loopback
    except ValueError:
        return False
