"""Gemini generateContent, on the Gemini API and Vertex."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from otelctx.providers.dialect import (
    Answer,
    Ask,
    Dialect,
    Json,
    Piece,
    count,
    dig,
    image_piece,
    listed,
    result_piece,
    spread,
    system_piece,
    text_piece,
    tool_pieces,
    unmarked,
    word,
)
from otelctx.records.call import Usage

_VERTEX_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}  # by `trafficType`


def read_tools(tools: Any) -> Iterator[Piece]:
    for where, group in listed([tools] if isinstance(tools, dict) else tools, "tools"):
        for key, value in group.items():
            if key in ("functionDeclarations", "function_declarations"):
                yield from tool_pieces(value, f"{where}.{key}")
            elif value is not None:
                yield Piece("tool", {key: value}, where, name=key)


def read_system(system: Any) -> Iterator[Piece]:
    parts = system if isinstance(system, str) else system.get("parts")
    return (system_piece(part["text"], where) for where, part in listed(parts, "systemInstruction.parts"))


def read_message(content: Json) -> tuple[str, Iterable[Piece]]:
    role = "assistant" if content.get("role") == "model" else "user"
    return role, [_piece(role, part, where) for where, part in listed(content.get("parts"), ".parts")]


def _piece(role: str, part: Json, where: str) -> Piece:
    value, marker = unmarked(part)
    match value:
        case {"thought": True}:
            return Piece("thinking", value, where)
        case {"text": str(text)}:
            return text_piece(role, text, where, marker)
        case {"functionCall": dict(call)} | {"function_call": dict(call)}:
            return Piece("tool_call", unmarked(call)[0], where, name=str(call.get("name")), ref=_call_id(call))
        case {"functionResponse": dict(result)} | {"function_response": dict(result)}:
            piece = result_piece(result.get("name"), result.get("response"), where)
            piece.name = str(result.get("name"))
            return piece
        case {"codeExecutionResult": _} | {"code_execution_result": _}:
            return Piece("hosted_result", value, where, name="code_execution")
        case {"inlineData": _} | {"fileData": _} | {"inline_data": _} | {"file_data": _}:
            return image_piece(value, where)
    return Piece("assistant" if role == "assistant" else "user", value, where)


def _call_id(call: Json) -> str:
    """Clients make up ids for calls that came without one, so go by the content."""
    return msgspec.json.encode([call.get("name"), call.get("args") or {}], order="sorted").decode()


def read_ask(body: Json) -> Ask:
    return Ask(spread(body, "generationConfig", "generation_config"))


def read_answer(stream: Iterable[Json]) -> Answer:
    events = [event.get("response", event) for event in stream]  # Code Assist wraps each one
    answer = Answer(finished=len(events) == 1)
    for event in events:
        answer.id = answer.id or word(event.get("responseId"))
        answer.model = answer.model or word(event.get("modelVersion"))
        for candidate in (event.get("candidates") or ())[:1]:
            answer.finished |= bool(candidate.get("finishReason"))
            answer.truncated |= candidate.get("finishReason") == "MAX_TOKENS"
            for part in dig(candidate, "content", "parts") or ():
                if call := part.get("functionCall"):
                    answer.tool_calls[_call_id(call)] = str(call.get("name"))
                elif not part.get("thought"):
                    answer.texts.append(part.get("text") or "")
        usage = event.get("usageMetadata") or {}
        if prompt := count(usage.get("promptTokenCount")):
            # Zeros are left out, but only a stream's last chunk is sure to count the cached tokens.
            read = count(usage.get("cachedContentTokenCount", 0 if answer.finished else None))
            output = sum(count(usage.get(key)) or 0 for key in ("candidatesTokenCount", "thoughtsTokenCount"))
            answer.usage = Usage(prompt, read, None, output if answer.finished else None)
            if tier := word(usage.get("serviceTier")) or _VERTEX_TIERS.get(usage.get("trafficType", "")):
                answer.tier = {"service_tier": tier.lower()}
            extra = count(usage.get("toolUsePromptTokenCount"))
            answer.side_passes = [(None, Usage(extra, 0, None, 0))] if extra else []
    return answer


DIALECT = Dialect(
    "tools", "systemInstruction", "contents", read_tools, read_system, read_message, read_ask, read_answer
)
