"""A call's whole prompt, and the keys under which it files itself and looks for its parent."""

from array import array
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, takewhile

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otelctx.analysis.cache.footprint import Footprint
from otelctx.analysis.lineage.twins import twin_keys
from otelctx.analysis.memory import key
from otelctx.records.call import Call
from otelctx.records.prompt import Block, Message, Prompt
from otelctx.records.state import CallState

FROM_MODEL = ("assistant", "thinking", "tool_call", "hosted_result")
LATEST_TURN = key("latest turn")  # every turn is filed under it, so another process can tell what was last active
_TURNS_SEARCHED = 4


def history_of(prompt: Prompt) -> list[Block]:
    return list(chain.from_iterable([message.blocks for message in prompt.messages]))


def size_of(blocks: Iterable[Block]) -> int:
    return sum([block.size for block in blocks])


def weight_of(blocks: Iterable[Block]) -> int:
    return sum([block.weight or block.size for block in blocks])


def last_turn(prompt: Prompt) -> tuple[list[Block], list[Block]]:
    """The blocks of the model's last turn, and those after it, which the call is about."""
    turn: list[Block] = []
    question: list[Block] = []
    for message in reversed(prompt.messages):
        if turn and not message.from_model:
            break
        (turn if message.from_model else question)[:0] = message.blocks
    return turn, question


def shared_prefix(old: Sequence[Block], new: Sequence[Block]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a.digest != b.digest), min(len(old), len(new)))


@lru_cache(maxsize=64)  # a call's own is soon asked for again, by its successor
def id_key(response_id: str) -> int:
    return key("id", response_id)


def named_keys(call: Call) -> list[int]:
    """For the call that this one says it goes on from."""
    if call.previous_id:
        return [id_key(call.previous_id)]
    return [key("held", call.server_conversation)] if call.server_conversation else []


class Request:
    def __init__(self, call: Call, named: CallState | None) -> None:
        self.call, self.named = call, named
        self.history_on_server = bool(call.previous_id or call.server_conversation) or not call.seen
        self.prompt = prompt = _filled_in(call, named) if named and named.head and call.seen else call.prompt
        self.head_length = len(prompt.tools) + len(prompt.system)
        self.head = _chain([block.digest for block in prompt.tools + prompt.system]) if call.seen else 0
        self.rules, self.cache = call.rules, (call.origin.isolation, call.route, call.family)
        usage = call.usage
        if not call.rules.known and prompt.markers and usage and (usage.write or (usage.write == 0 and usage.read)):
            self.rules = replace(call.rules, needs_marker=True)  # an unknown model that reports writes honours markers
        # Only the first pass can be compared with the parent, and the last leaves the context.
        self.usage = call.passes[0] if call.passes else call.usage
        if call.summed > 1 and call.usage:
            self.tokens: int | None = call.usage.prompt // call.summed
            if not call.passes:  # it is somewhere in the sum, so only a loss that shows in the sum is certain
                self.usage = replace(call.usage, prompt=call.usage.prompt // call.summed)
        else:
            last = call.passes[-1] if call.passes else call.usage
            self.tokens = last.prompt if last else None

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint(self.prompt, self.rules, self.cache)

    @cached_property
    def prefix_keys(self) -> list[int]:
        """For calls that began alike. The opening ends at the model's first turn."""
        opening = takewhile(lambda block: block.kind not in FROM_MODEL, self.history)
        return self.footprint.keys(self.head_length + len([*opening]))

    def comparable(self, state: CallState) -> bool:
        """Whether both requests were seen, and hashed alike. A span's content and a request's are not."""
        return bool(self.head and state.head) and (self.call.visible == "messages") == (state.visible == "messages")

    def same_cache(self, state: CallState) -> bool:
        return self.comparable(state) and (state.family, state.route) == (self.call.family, self.call.route)

    def same_head(self, state: CallState) -> bool:
        """The same tools and system prompt, to the same cache, with the same settings where those are part of it."""
        settings = all(state.prompt.params.get(name) == self.prompt.params.get(name) for name in self.rules.voids)
        return state.head == self.head and self.same_cache(state) and settings

    @cached_property
    def history(self) -> list[Block]:
        return history_of(self.prompt)

    @property
    def opening(self) -> list[int]:
        return [block.digest for block in self.first]

    @property
    def first(self) -> tuple[Block, ...]:
        """The history's first block, if it has one."""
        return next((message.blocks[:1] for message in self.prompt.messages if message.blocks), ())

    @cached_property
    def blocks(self) -> list[Block]:
        return [*self.prompt.tools, *self.prompt.system, *self.history]

    @cached_property
    def digests(self) -> set[int]:
        return {block.digest for block in self.history}

    @cached_property
    def turns(self) -> list[int]:
        """The index at which each of the model's last few turns begins, newest first."""
        messages, starts = self.prompt.messages, []
        for index in range(len(messages) - 1, 0, -1):
            if messages[index].from_model and not messages[index - 1].from_model:
                starts.append(index)
                if len(starts) == _TURNS_SEARCHED:
                    break
        return starts

    @cached_property
    def replies(self) -> set[int]:
        """Those of the model's last turn."""
        last = self.prompt.messages[self.turns[0] if self.turns else 0 :]
        return {message.reply for message in last if message.from_model and message.reply}

    @cached_property
    def all_replies(self) -> set[int]:
        return {message.reply for message in self.prompt.messages if message.from_model and message.reply}

    def quotes(self, block: Block, marks: Sequence[int]) -> bool:
        """Whether the block holds most of the clauses that have these marks."""
        return 2 * len(set(marks).intersection(self.call.quotes.get(block.digest, ()))) > len(set(marks))

    @property
    def asks_for_summary(self) -> bool:
        return bool(self.turns) and any(block.kind == "summary_request" for block in self.history[-2:])

    @property
    def summarises(self) -> bool:
        """By the agent's word or the request's wording. Most summarisers are known only once their reply is used."""
        return self.call.origin.compacting or self.call.edit.asked_to_compact or self.asks_for_summary

    @property
    def mentions_summary(self) -> bool:
        """Some of the request's text speaks of a summary. That is a hint, and only in English."""
        return self.call.origin.compacting or any(b.kind in ("summary", "summary_request") for b in self.history)

    @property
    def marked_to_the_end(self) -> bool:
        return bool(self.prompt.markers) and self.prompt.markers[-1].position >= self.prompt.length() - 1

    @cached_property
    def _messages(self) -> "array[int]":
        return array("Q", [message.digest for message in self.prompt.messages])

    def _upto(self, length: int) -> int:
        return xxh3_64_intdigest(self._messages[:length].tobytes()) >> 1

    def tip_keys(self) -> list[int]:
        """For the call that sent exactly this, less the last turn."""
        if not self.turns:
            return []
        exact = (self.call.origin.conversation, self.head, self._upto(self.turns[0]))
        return [key("tip", *exact, self.call.origin.run), key("tip", *exact, None)]

    @cached_property
    def history_keys(self) -> list[int]:
        """For calls that share messages with this one, wherever they now sit."""
        messages = self.prompt.messages
        turn = self.turns[0] if self.turns else len(messages)
        near = (*messages[max(0, turn - 4) : turn], *messages[-3:])
        return [
            *self.tip_keys(),
            *(key("reply", reply) for reply in self.replies),
            *(key("messages", self._upto(length)) for length in (len(messages), *self.turns)),
            *(key("message", message.digest) for message in near),
            *self.context_keys(),
            *(key("first", block.digest) for block in self.first),
        ]

    def context_keys(self) -> list[int]:
        """For the latest call with this head in the same conversation, and in the same run."""
        origin = self.call.origin
        scopes = (("conversation", origin.conversation), ("run", origin.run))
        return [key(name, value, self.head) for name, value in scopes if value]

    @cached_property
    def head_keys(self) -> list[int]:
        """For calls with the same head, then for those that may have nearly the same."""
        prompt, family = self.prompt, self.call.family
        keys = [key("head", family, self.head)]
        # Releases that run side by side have different heads on purpose.
        scope = f"{family} {release}" if (release := self.call.origin.release) else family
        if prompt.tools:
            keys.append(key("tools", scope, sum([block.loose for block in prompt.tools])))
        # The largest block may be the one that changes, so the next largest system block is looked up too.
        largest = max((*prompt.system, *self.first), key=lambda block: block.size, default=None)
        second = max((block for block in prompt.system if block is not largest), key=lambda b: b.size, default=None)
        parts = (*(largest.sketch if largest else ()), *(second.sketch if second else ()))
        return keys + [key("sketch", scope, part) for part in parts]

    def own_keys(self, branch: str, side_call: bool, opens: bool = True) -> tuple[int, ...]:
        """`opens` is False where an earlier call has filed the same opening."""
        call = self.call
        keys = [id_key(call.response_id)] if call.response_id else []
        keys += twin_keys(call)
        if call.server_conversation:
            keys.append(key("held", call.server_conversation))
        if not call.seen:
            return tuple(keys)
        origin, messages = call.origin, self.prompt.messages
        whole = self._upto(len(messages))
        keys += [key("tip", origin.conversation, self.head, whole, run) for run in {origin.run, None}]
        keys += [key("thread", branch), key("messages", whole), *self.head_keys]
        keys += [key("message", message.digest) for message in messages[-2:]]
        keys += [key("first", block.digest) for block in self.first]
        # A later request may quote this call's reply, its first exchange or its newest message.
        quotable = [message.blocks[0].mark for message in (*messages[:2], *messages[-1:]) if message.blocks]
        keys += [*call.reply.marks, *filter(None, quotable)]
        if not self.turns or opens:
            keys += self.prefix_keys
        if call.reply.digest:
            keys.append(key("reply", call.reply.digest))
        if origin.compacting:
            keys.append(key("compactor", origin.run))
        elif not side_call:
            scopes = (("conversation", origin.conversation), ("run", origin.run))
            keys += [LATEST_TURN, *self.context_keys(), *(key(name, value) for name, value in scopes if value)]
        return tuple(dict.fromkeys([found ^ origin.isolation for found in keys]))


def footprint_of(state: CallState, request: Request) -> Footprint:
    """Of an earlier call to the same cache."""
    return Footprint(state.prompt, request.rules, request.cache)


def _chain(digests: list[int]) -> int:
    return xxh3_64_intdigest(array("Q", digests).tobytes()) >> 1


def _filled_in(call: Call, parent: CallState) -> Prompt:
    """The prompt that the server builds: what it holds, the parent's reply, then what was sent."""
    sent, before, reply = call.prompt, parent.prompt, parent.reply
    said = Message((Block("assistant", reply.size, reply.digest), *reply.tool_calls), reply.digest, True, reply.digest)
    held = (*before.messages, said)
    head = before if call.inherits_head else sent
    sent_head, head_length = len(sent.tools) + len(sent.system), len(head.tools) + len(head.system)
    shift = head_length - sent_head + sum([len(message.blocks) for message in held])
    markers = [marker for marker in head.markers if marker.position < head_length]
    markers += [replace(marker, position=marker.position + shift) for marker in sent.markers if marker not in markers]
    return replace(
        sent,
        tools=head.tools,
        # Instructions are sent anew each time, but opening developer messages stay with the history.
        system=head.system or tuple(block for block in before.system if block.where.startswith(before.path)),
        aside=head.aside,
        messages=held + sent.messages,
        offset=sent.offset - len(held),
        markers=tuple(markers),
        params=before.params if call.inherits_head else sent.params,
    )
