"""A span's prompt and reply, from each convention's shape to that of Anthropic's Messages, without cache markers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import DecodeError

from otelctx.providers.dialect import MARKER_KEYS, Json, dig
from otelctx.sources.otlp.conventions import parsed
from otelctx.sources.otlp.spans import Span

_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "tool": "user", "developer": "system"}
_NOT_CONTENT = (*MARKER_KEYS, "providerOptions", "providerMetadata")  # Vercel keeps markers under these
_REDACTED = ("__REDACTED__", "redacted-by-litellm")
_SCRUBBED = "[Scrubbed due to "  # Logfire's
_BLOCKS_AS_TEXT = re.compile(r'\[\s*\{[^{]*"type":')  # older OpenLLMetry
_INDEXED = re.compile(r"(\d+)\.(.+)")


class NotWhole(ValueError):
    """The content was left out, redacted or cut. What remains would look like a prompt that has changed."""


def request(span: Span) -> Json:
    """Raises `NotWhole`."""
    attributes = span.attributes
    if span.dropped_attributes or attributes.get("anthropic.content.truncated"):
        raise NotWhole
    try:
        messages = [_message(message) for message in _messages(attributes, "input")]
        system = list(_blocks(_instructions(attributes.get("gen_ai.system_instructions"))))
        tools = [_without_markers(parsed(tool)) for tool in _tools(attributes)]
        params = _without_markers(parsed(attributes.get("llm.invocation_parameters") or {}))
        params.setdefault("tool_choice", parsed(attributes.get("ai.prompt.toolChoice")))
    except DecodeError:
        raise NotWhole from None
    while messages and messages[0]["role"] == "system":
        system += [block for block in messages.pop(0)["content"] if block not in system]
    if not messages:
        raise NotWhole
    system = [block for block in system if block["type"] == "text"]
    return params | {"tools": tools or params.get("tools"), "system": system, "messages": messages}


def reply(attributes: Json) -> list[Json]:
    """The blocks of the first choice, or none where they are not whole."""
    try:
        if messages := _messages(attributes, "output"):
            return list(_message(messages[0])["content"])
        calls = [call | {"type": "tool_call"} for call in parsed(attributes.get("ai.response.toolCalls") or [])]
        return [*_blocks(attributes.get("ai.response.text")), *_blocks(calls)]
    except (DecodeError, NotWhole):
        return []


def _messages(attributes: Json, side: str) -> list[Json]:
    vercel = attributes.get("ai.prompt.messages") if side == "input" else None
    if whole := attributes.get(f"gen_ai.{side}.messages") or vercel:
        return list(parsed(whole))
    older = "gen_ai.prompt." if side == "input" else "gen_ai.completion."
    flattened = _listed(attributes, f"llm.{side}_messages.", "message.") or _listed(attributes, older)
    return [_unflattened(message) for message in flattened]


def _instructions(value: Any) -> Any:
    """A list of parts, though some instrumentations give the bare text."""
    return parsed(value) if isinstance(value, str) and re.match(r"\[\s*[{\]]", value) else value


def _tools(attributes: Json) -> list[Any]:
    if whole := attributes.get("gen_ai.tool.definitions") or attributes.get("ai.prompt.tools"):
        return list(parsed(whole))
    schemas = [tool.get("json_schema", tool) for tool in _listed(attributes, "llm.tools.", "tool.")]
    functions = _listed(attributes, "llm.request.functions.")
    return schemas or [{name: _opened(value) for name, value in function.items()} for function in functions]


def _listed(attributes: Json, prefix: str, wrapper: str = "") -> list[Json]:
    """The list that was flattened into "<prefix>0.<wrapper>role" and so on."""
    items: dict[int, Json] = {}
    for name, value in attributes.items():
        if name.startswith(prefix) and (found := _INDEXED.fullmatch(name, len(prefix))):
            items.setdefault(int(found[1]), {})[found[2].removeprefix(wrapper)] = value
    if items and max(items) >= len(items):
        raise NotWhole  # a limit on attributes has dropped some
    return [items[index] for index in sorted(items)]


def _unflattened(message: Json) -> Json:
    content = message.get("content")
    if "tool_call_id" in message and "content" in message:
        parts = [{"type": "tool_result", "id": message["tool_call_id"], "content": content}]
        return {"role": "user", "parts": parts}
    if isinstance(content, str) and _BLOCKS_AS_TEXT.match(content):
        parts = parsed(content)
    else:
        parts = [{"type": "text", "text": content}] if content else []
    parts += [part for part in _listed(message, "contents.", "message_content.") if part.get("type") != "tool_use"]
    for call in _listed(message, "tool_calls.", "tool_call."):
        parts.append({name.removeprefix("function."): value for name, value in call.items()} | {"type": "tool_call"})
    if not parts and message.get("role") in ("user", "system") and content is None:
        raise NotWhole
    return {"role": message.get("role", "assistant"), "parts": parts}


def _message(message: Json) -> Json:
    role = message.get("role", "assistant")
    return {"role": _ROLES.get(role, role), "content": list(_blocks(message.get("parts", message.get("content"))))}


def _blocks(parts: Any) -> Iterator[Json]:
    for part in [parts] if isinstance(parts, str) else parts or ():
        block = _block({"type": "text", "text": part} if isinstance(part, str) else _without_markers(part))
        if block.get("text") != "":
            yield block


def _block(part: Json) -> Json:
    ref = part.get("id") or part.get("toolCallId") or part.get("tool_use_id")
    match part.get("type", "text"):
        case "text" | "input_text" | "output_text":
            return {"type": "text", "text": str(_content(part, "content", "text"))}
        case "tool_call" | "tool-call" | "tool_use" if not (part.get("builtin") or part.get("providerExecuted")):
            arguments = _opened(part.get("arguments", part.get("input", part.get("args"))))
            return {"type": "tool_use", "id": ref, "name": part.get("name") or part.get("toolName"), "input": arguments}
        case "tool_call" | "tool-call" | "server_tool_call":
            return part | {"type": "server_tool_use"}
        case "tool_call_response" | "tool-result" | "tool_result":
            result = _content(part, "response", "result", "output", "content")
            return {"type": "tool_result", "tool_use_id": ref, "content": _result(result)}
        case "reasoning" | "thinking":
            return part | {"type": "thinking"}
        case "blob" | "uri" | "file" | "image" | "image_url" | "image-url" | "binary":
            return part | {"type": "image"}
    return part


def _result(result: Any) -> Any:
    """Text, a list of blocks, or an object that the dialect takes as JSON."""
    if dig(result, "type") in ("text", "json", "content", "error-text", "error-json") and "value" in result:
        result = result["value"]  # Vercel's wrapping
    if isinstance(result, list) and not all(isinstance(block, dict) and "type" in block for block in result):
        return {"items": result}
    return [_without_markers(block) for block in result] if isinstance(result, list) else result


def _content(part: Json, *names: str) -> Any:
    name = next((name for name in names if name in part), None)
    if not name or part[name] in _REDACTED or (isinstance(part[name], str) and part[name].startswith(_SCRUBBED)):
        raise NotWhole
    return part[name]


def _opened(value: Any) -> Any:
    """JSON text as the value that it holds, so that neither its key order nor its spacing can look like a change."""
    with suppress(DecodeError):
        return parsed(value)
    return value


def _without_markers(value: Json) -> Json:
    return {name: held for name, held in value.items() if name not in _NOT_CONTENT}
