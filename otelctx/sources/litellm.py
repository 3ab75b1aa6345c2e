"""LiteLLM's standard logging payloads, and the rows of its proxy's spend logs."""

import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder, encode
from msgspec.structs import replace

from otelctx.providers import openai_chat
from otelctx.providers.dialect import Json, count, dig, word
from otelctx.records.exchange import Exchange, Origin, bare, kept
from otelctx.sources import retold
from otelctx.sources.jsonl import Records, decode, moment
from otelctx.sources.source import Batch, Damaged, OpenFile, Sample, Source

# By `call_type`, the API whose shape the logged request has. It precedes LiteLLM's translation for the provider.
_CHAT, _MESSAGES, _RESPONSES = "/chat/completions", "/v1/messages", "/v1/responses"
_APIS = {
    "completion": _CHAT,
    "acompletion": _CHAT,
    "anthropic_messages": _MESSAGES,
    "responses": _RESPONSES,
    "aresponses": _RESPONSES,
}
# What LiteLLM leaves in place of text that it has redacted or cut.
_NOT_WHOLE = re.compile(rb'"redacted-by-litellm"|\(litellm_truncated |truncated by litellm, this logger')
# These are for LiteLLM itself, and some hold credentials.
_NOT_SENT = re.compile(r"(litellm|api|aws|azure|vertex|proxy|secret)_.*|.*headers|metadata|timeout|max_retries")
_WRAPPED_ID = "resp_bGl0ZWxsbTp"  # base64 of "litellm:", the deployment and the provider's own id


class _Row(Struct, rename={"start": "startTime", "end": "endTime"}):
    call_type: str = ""
    model: str = ""
    custom_llm_provider: str | None = None
    api_base: str | None = None
    start: float | str | None = None
    end: float | str | None = None
    status: str | None = None
    cache_hit: Any = None  # in LiteLLM's own cache of responses, so that no provider was called
    # A spend log may hold any of these as JSON text.
    messages: Any = None
    model_parameters: Any = None
    proxy_server_request: Any = None
    response: Any = None
    metadata: Any = None
    error_information: Any = None

    id: str | None = None
    request_id: str | None = None
    prompt_tokens: Any = None
    completion_tokens: Any = None


_row = Decoder(_Row, strict=False)
_json = Decoder()


def _recognises(sample: Sample) -> bool:
    return {"call_type", "startTime"} <= sample.keys and bool(sample.keys & {"model_map_information", "spend"})


def _read(file: OpenFile) -> Iterator[Batch]:
    def read_line(line: bytes, number: int, batch: Batch) -> None:
        row = decode(_row, line)
        try:
            batch.add(_exchange(row, number))
        except Damaged:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            raise Damaged("a field is not as LiteLLM writes it") from None

    return Records(file).batches(read_line)


def _exchange(row: _Row, number: int) -> Exchange | None:
    api = _APIS.get(row.call_type)
    if not api or str(row.cache_hit).lower() == "true":
        return None
    params = _object(row.proxy_server_request) or _object(row.model_parameters)
    request = _request(row, params, api)
    whole = bool(request) and not _NOT_WHOLE.search(request)
    api = api if whole else _MESSAGES
    status, response = _error(row) if row.status == "failure" else (200, _response(row, api))
    base = bare(row.api_base) if row.api_base else f"https://{retold.usual_host(row.custom_llm_provider or '')}"
    started, ended = moment(row.start), moment(row.end)
    exchange = Exchange(
        url=base.rstrip("/") + api,
        request=request,
        response=response,
        status=status,
        request_headers=kept(_object(params.get("extra_headers")).items()),
        started=started,
        duration=ended - started if started and ended and ended > started else None,
        origin=Origin(line=number),
    )
    return exchange if whole else replace(exchange, request=retold.unseen_request(_model(row)), visible="usage")


def _model(row: _Row) -> str:
    return row.model.removeprefix(f"{row.custom_llm_provider}/")


def _request(row: _Row, params: Json, api: str) -> bytes:
    """Empty if the prompt was not logged."""
    field = "input" if api == _RESPONSES else "messages"
    if not (messages := params.get(field) or (isinstance(row.messages, list) and row.messages)):
        return b""
    body = {name: value for name, value in params.items() if not _NOT_SENT.fullmatch(name)}
    if api == _MESSAGES and dig(messages[0], "role") == "system":
        body["system"], messages = messages[0]["content"], messages[1:]
    if previous := word(body.get("previous_response_id")):
        body["previous_response_id"] = _unwrapped(previous)
    return encode(body | {"model": _model(row), field: messages})


def _response(row: _Row, api: str) -> bytes:
    """Whatever the API, LiteLLM logs usage as Chat Completions does, and a Messages reply too."""
    response = _object(row.response)
    totals = {"prompt_tokens": row.prompt_tokens, "completion_tokens": row.completion_tokens}
    usage = _object(_object(row.metadata).get("usage_object")) or _object(response.get("usage")) or totals
    if api == _RESPONSES:
        renamed = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
        usage = {re.sub("|".join(renamed), lambda name: renamed[name[0]], key): n for key, n in usage.items()}
    response |= {"id": _unwrapped(word(response.get("id")) or row.id or row.request_id or ""), "usage": usage}
    return retold.response(openai_chat.read_answer([response])) if api == _MESSAGES else encode(response)


def _error(row: _Row) -> tuple[int | None, bytes]:
    error = _object(row.error_information) or _object(_object(row.metadata).get("error_information"))
    status = count(error.get("error_code"))
    return status if status in range(400, 600) else None, encode(error.get("error_message"))


def _unwrapped(response_id: str) -> str:
    if not response_id.startswith(_WRAPPED_ID):
        return response_id
    return b64decode(response_id.removeprefix("resp_") + "==").decode().rpartition("response_id:")[2]


def _object(value: Any) -> Json:
    value = decode(_json, value.encode()) if isinstance(value, str) and value.startswith("{") else value
    return value if isinstance(value, dict) else {}


SOURCE = Source(
    id="litellm", name="LiteLLM log", recognises=_recognises, read=_read, patterns=("*.jsonl", "*.ndjson", "*.json")
)
