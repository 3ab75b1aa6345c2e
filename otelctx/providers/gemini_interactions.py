"""Gemini's Interactions API, whose input is a list of steps and whose history the server may hold."""

from collections.abc import Iterable
from functools import partial

from otelctx.providers.dialect import (
    Answer,
    Ask,
    Dialect,
    Json,
    Piece,
    count,
    dig,
    result_piece,
    spread,
    tool_pieces,
    word,
)
from otelctx.providers.openai_chat import call_piece, content_pieces, read_system
from otelctx.records.call import Usage


def read_message(step: Json) -> tuple[str, Iterable[Piece]]:
    match step.get("type"):
        case "function_call":
            return "assistant", [call_piece(step.get("id"), step, "")]
        case "function_result":
            return "tool", [result_piece(step.get("call_id"), step.get("result"), "")]
        case "thought":
            return "assistant", [Piece("thinking", step)]
    role = "assistant" if step.get("type") == "model_output" or step.get("role") == "model" else "user"
    return role, content_pieces(role, step.get("content", [step]))


def read_ask(body: Json) -> Ask:
    return Ask(spread(body, "generation_config"), word(body.get("previous_interaction_id")))


def read_answer(events: Iterable[Json]) -> Answer:
    answer = Answer()
    for event in events:
        whole = event.get("interaction") or event
        answer.id, answer.model = answer.id or word(whole.get("id")), answer.model or word(whole.get("model"))
        answer.texts.append(word(dig(event, "delta", "text")) or "")
        for step in whole.get("steps") or (event.get("step") or {},):
            if step.get("type") == "function_call":
                answer.tool_calls[str(step.get("id"))] = str(step.get("name"))
            elif step.get("type") == "model_output":
                answer.texts += [part.get("text") or "" for part in step.get("content") or ()]
        answer.finished |= whole.get("status") in ("completed", "incomplete", "requires_action")
        answer.truncated |= whole.get("status") == "incomplete"
        if tier := word(whole.get("service_tier")):
            answer.tier = {"service_tier": tier}
        usage = whole.get("usage") or {}
        if prompt := count(usage.get("total_input_tokens")):
            output = sum(count(usage.get(f"total_{kind}_tokens")) or 0 for kind in ("output", "thought"))
            answer.usage = Usage(prompt, count(usage.get("total_cached_tokens")), None, output)
            extra = count(usage.get("total_tool_use_tokens"))
            answer.side_passes = [(None, Usage(extra, 0, None, 0))] if extra else []
    return answer


DIALECT = Dialect(
    "tools",
    "system_instruction",
    "input",
    tool_pieces,
    partial(read_system, path="system_instruction"),
    read_message,
    read_ask,
    read_answer,
)
