"""Ways of calling a model that otelctx can notice but not observe. It says so, since silence would read as health."""

from functools import wraps
from types import ModuleType
from typing import Any

from otelctx.instrumentation.attempt import wanted
from otelctx.instrumentation.hooks import sending
from otelctx.providers.endpoints import is_model_call
from otelctx.records.exchange import bare


def patch_websockets(client: ModuleType) -> None:
    """On OpenAI's Responses WebSocket, steering makes the server start responses whose prompts no client sent.

    Pairing messages as requests and responses would blame the wrong changes.
    """
    init = client.ClientProtocol.__init__

    @wraps(init)
    def noticed(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if session := sending.session:
            with session.guard:
                uri = getattr(self, "uri", None) or self.wsuri  # its name before websockets 15
                if is_model_call(f"https://{uri.host}{uri.path}"):
                    session.unseen("model calls over a WebSocket are not observed. Send them over HTTP to see them.")

    client.ClientProtocol.__init__ = noticed


def patch_urllib(request: ModuleType) -> None:
    do_open = request.AbstractHTTPHandler.do_open

    @wraps(do_open)
    def noticed(self: Any, http_class: Any, req: Any, **options: Any) -> Any:
        if session := sending.session:
            with session.guard:
                if req.data is not None and wanted(session, url := bare(req.full_url)) and is_model_call(url):
                    session.unseen("model calls made with urllib are not observed. Try `otelctx run -- COMMAND`.")
        return do_open(self, http_class, req, **options)

    request.AbstractHTTPHandler.do_open = noticed


def patch_litellm(runtime: ModuleType) -> None:
    """LiteLLM sends some calls from Rust, and prepares an error context for each just before."""
    if not (error_context := getattr(runtime, "_error_context", None)):
        return

    @wraps(error_context)
    def noticed(*args: Any, **kwargs: Any) -> Any:
        if session := sending.session:
            with session.guard:
                if args[0].route in ("messages", "chat_completions", "responses"):
                    session.unseen("LiteLLM is sending calls from Rust, unobserved. Try `otelctx run -- COMMAND`.")
        return error_context(*args, **kwargs)

    vars(runtime)["_error_context"] = noticed
