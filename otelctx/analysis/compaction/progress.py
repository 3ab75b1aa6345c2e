"""Progress: how much of what refills a context is new.

A *step* is a tool call with its result, or a message to the model. A *cycle* is the steps between two compactions.

    read a.py     new
    run tests     new
    run tests     a repeat: the same call got the same result, and nothing has happened since
    edit a.py     new
    run tests     a check: the result is the same again, but the edit might have changed it
    write todos   a check: a plan is no work, however it is worded
    job status    new
    job status    a check: polling is waiting
    (compaction)
    read a.py     a repeat, and a *refetch*: the compaction took this result away

A long message that the context already holds is a repeat too, and so is a reply that was cut off and is only continued.
A cycle has *stalled* if repeats took most of its tokens. New steps and checks are both progress.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from otelctx.analysis.cache.ruler import CHARACTERS_PER_TOKEN
from otelctx.analysis.lineage.parents import DISTINCTIVE, Link
from otelctx.analysis.lineage.request import FROM_MODEL, Request, history_of, last_turn, weight_of
from otelctx.analysis.memory import key
from otelctx.analysis.window.composition import is_result
from otelctx.records.findings import Refetch
from otelctx.records.prompt import Block
from otelctx.records.state import Cycle, Repeats, Steps

_KEY_BYTES = 4
_REMEMBERED = 1_000 * _KEY_BYTES  # of the steps in the context, and again of those that compactions took out
_SHORT_RESULT = 1_000  # characters; less is a status or an acknowledgement, which recurs in healthy work
_WAITED = 60  # seconds between two calls; a result that takes this long to come again is being waited for
_POLLS = re.compile("wait|sleep|poll|status|watch|monitor", re.IGNORECASE)  # in a tool's name
_PLANS = re.compile(r"todos?(?:_?write|_?list)?$|update_plan$|think(?:ing)?$|^Task(?:Create|Update)$", re.IGNORECASE)
_FEWEST_REPEATS = 2  # in a cycle that has stalled
_REPEATS_PER_NEW_STEP = 2  # with fewer, the agent is at work, however large the results that it needs again
_ALONGSIDE_WORK = ("message", "continuation")  # these fill the context whatever else the agent does

Verdict = Literal["new", "check", "repeat", "refetch"]


class _Step(NamedTuple):
    key: bytes
    call: Block | None  # None for a message
    block: Block  # the result, or the message


class Judged(NamedTuple):
    """What is known after one more call."""

    steps: Steps
    cycle: Cycle
    refetched: tuple[Refetch, ...] = ()


def after_turn(steps: Steps, cycle: Cycle, request: Request, link: Link, usd: float) -> Judged:
    """Judge what the request has added to its parent's. `usd` is what the call cost, less its cache misses."""
    added, call, parent = _added(request, link), request.call, link.parent
    if not added:
        return Judged(steps, cycle)
    found = list(_steps_in(added))
    tool_uses = sum([step.call is not None for step in found])
    # An agent without tools gives its commands in words, and a lone message is their result.
    in_words = call.seen and not request.prompt.tools and len(found) == 1
    pause = call.started - parent.started - (parent.duration or 0) if call.started and parent.started else 0
    judged: list[tuple[_Step, Verdict]] = []
    for step in found:
        if step.call or in_words:
            verdict = _judge_action(step, steps, pause)
        else:
            verdict = _judge_message(step, steps, typed=step.block.kind == "user" and not tool_uses)
        judged.append((step, verdict))
        steps = _remembered(steps, step, verdict)

    tokens, new = _tokens(added), [step for step, verdict in judged if verdict == "new"]
    repeats, refetched = cycle.repeats, []
    if parent.reply.truncated and all(step.block.failed for step in new):
        repeats, new = merged(repeats, {"continuation": Repeats(1, tokens, usd)}), []
    elif again := [(step, verdict) for step, verdict in judged if verdict in ("repeat", "refetch")]:
        whole_turn = not new and all(verdict != "check" for step, verdict in judged if step.call)
        # The model's words belong to the steps that they ask for.
        words = _tokens([block for block in added if block.kind in ("assistant", "thinking")]) // (tool_uses or 1)
        for step, verdict in again:
            size = _tokens([step.block, *filter(None, [step.call])]) + (words if step.call or in_words else 0)
            cost = usd / len(again) if whole_turn else size * call.rates.write if call.rates else 0
            repeats = merged(repeats, {_label(step, in_words): Repeats(1, size, cost)})
            if verdict == "refetch" and step.call:
                refetched.append(Refetch(step.call.name, _tokens([step.block]), cost, whole_turn))
    cycle = replace(
        cycle,
        turns=cycle.turns + 1,
        tokens=cycle.tokens + tokens,
        new_steps=cycle.new_steps + len(new),
        repeats=repeats,
    )
    return Judged(steps, cycle, tuple(refetched))


def _judge_action(step: _Step, steps: Steps, pause: float) -> Verdict:
    held, result = step.key in steps.held, step.block
    if step.call and not held and _PLANS.search(step.call.name):
        return "check"
    if not (held or step.key in steps.dropped) or (step.call and not step.call.content):
        return "new"
    if result.size < _SHORT_RESULT and not result.failed:
        return "check"
    if not held:
        return "check" if steps.after_edit else "refetch"
    polls = not result.failed and (pause >= _WAITED or (step.call and _POLLS.search(step.call.name)))
    return "repeat" if step.key in steps.latest and not polls else "check"


def _judge_message(step: _Step, steps: Steps, typed: bool) -> Verdict:
    """A reminder that the agent adds by itself is no news, even if its words change."""
    if step.key in steps.held:
        return "repeat" if step.block.size >= DISTINCTIVE else "check"
    return "new" if typed and step.key not in steps.dropped else "check"


def _remembered(steps: Steps, step: _Step, verdict: Verdict) -> Steps:
    held = _with(steps.held, step.key)
    if verdict == "new":
        # An edit says much and is told little. A read is the other way round.
        edits = bool(step.call and step.block.size < max(_SHORT_RESULT, 2 * step.call.size))
        return Steps(step.key, held, steps.dropped, edits)
    return Steps(_with(steps.latest, step.key), held, steps.dropped, steps.after_edit and not step.call)


def _with(keys: bytes, one: bytes) -> bytes:
    return keys if one in keys else (keys + one)[-_REMEMBERED:]


def _label(step: _Step, in_words: bool) -> str:
    if not step.call:
        return "lone_message" if in_words else "message"
    return f"{'failing_call' if step.block.failed else 'call'}:{step.call.name}"


def left_with(steps: Steps, history: list[Block]) -> Steps:
    """After a compaction, or at the start: the context holds this history, and nothing else."""
    kept = dict.fromkeys([step.key for step in _steps_in(history)])
    held = (steps.held[at : at + _KEY_BYTES] for at in range(0, len(steps.held), _KEY_BYTES))
    dropped = steps.dropped + b"".join([one for one in held if one not in kept])
    return replace(steps, held=b"".join(kept)[-_REMEMBERED:], dropped=dropped[-_REMEMBERED:])


def stalled_by(cycle: Cycle) -> dict[str, Repeats]:
    """The repeats that have stalled the cycle. Empty if it made progress."""
    repeats = cycle.repeats
    actions = sum([it.times for label, it in repeats.items() if label not in _ALONGSIDE_WORK])
    if actions < _REPEATS_PER_NEW_STEP * cycle.new_steps:
        repeats = {label: it for label, it in repeats.items() if label in _ALONGSIDE_WORK}
    whole = total(repeats)
    return repeats if whole.times >= _FEWEST_REPEATS and 2 * whole.tokens > cycle.tokens else {}


def merged(repeats: Mapping[str, Repeats], more: Mapping[str, Repeats]) -> dict[str, Repeats]:
    return {**repeats, **{label: _sum([repeats.get(label, Repeats()), it]) for label, it in more.items()}}


def total(repeats: Mapping[str, Repeats]) -> Repeats:
    return _sum([*repeats.values()])


def _sum(parts: list[Repeats]) -> Repeats:
    return Repeats(*map(sum, zip(*parts, strict=True)))


def added_tokens(request: Request, link: Link) -> int:
    return _tokens(_added(request, link))


def _added(request: Request, link: Link) -> list[Block]:
    if link.kind == "compacts":  # of the new history, only a kept tool call that no request has held yet is a step
        unseen = link.parent.reply.tool_calls and link.parent.reply.digest in request.replies
        return [block for part in last_turn(request.prompt) for block in part if block.ref] if unseen else []
    if not request.call.seen:
        return request.history  # a log gives only what is new
    if not request.comparable(link.parent):
        return []
    if link.diverges is None:
        return [
            block for message in request.prompt.messages[len(link.parent.prompt.messages) :] for block in message.blocks
        ]
    # A reminder that moves to the end of each request is in both, and so has not been added.
    before, added = Counter([block.content or block.digest for block in history_of(link.parent.prompt)]), []
    for block in request.history:
        before[name := block.content or block.digest] -= 1
        if before[name] < 0:
            added.append(block)
    return added


def _steps_in(blocks: list[Block]) -> Iterator[_Step]:
    waiting: list[Block] = []
    for block in blocks:
        call = None
        if block.kind == "tool_call":
            waiting.append(block)
        elif is_result(block) and block.kind not in FROM_MODEL:
            # Logs and Gemini give a result its tool's name, and no id.
            answered = (it for it in waiting if it.ref == block.ref != 0 or it.name == block.name)
            if not (call := next(answered, None)):
                continue
            waiting.remove(call)
        if block.content and (call or block.kind in ("user", "reminder")):
            name = key(call and call.content, block.content) % 256**_KEY_BYTES
            yield _Step(name.to_bytes(_KEY_BYTES, "little"), call, block)


def _tokens(blocks: list[Block]) -> int:
    return weight_of(blocks) // CHARACTERS_PER_TOKEN
