"""What the store keeps of a call, and hands back to reports and advice."""

from msgspec import Struct

from otelctx.records.call import Rates, Usage
from otelctx.records.exchange import SHOWN, Aspect, Visibility
from otelctx.records.findings import Break, Context, Ledger
from otelctx.records.logs import SessionLabel
from otelctx.records.prompt import Marker, Prompt
from otelctx.records.sighting import Sighting, Witness

LARGE_RESULT = 4000  # characters from which a tool result is listed by itself


class CacheTerms(Struct, frozen=True, array_like=True, gc=False):
    """The part of a model's rules that advice needs."""

    needs_marker: bool
    minimum: int
    lifetime: int | None
    longest_lifetime: int | None
    step: int = 0
    implicit_marker: bool = False


class Layout(Struct, frozen=True, array_like=True, gc=False):
    """Places in a request, in characters from its start, by which a replay finds what a cache could hold."""

    tools: int  # where they end
    head: int  # where the system prompt ends
    newest: int  # where the model's last turn begins
    size: int
    markers: tuple[int, ...]  # where each marked block ends
    toolset: int  # the same for the same tools, in any order


class LargeResult(Struct, frozen=True, array_like=True, gc=False):
    tool: str
    size: int  # characters
    digest: int = 0  # the same whenever this result is sent; 0 where the request was not seen


class StoredCall(Struct, frozen=True, array_like=True, gc=False):
    """A call and its findings. Fields are stored by position: add new ones last, with a default."""

    id: str
    agent: str
    conversation: str
    thread: str
    provider: str
    model: str
    response_id: str | None
    line: int | None
    call_site: str | None
    status: int | None
    started: float | None
    duration: float | None
    seen: bool  # False for a transcript, which shows no tools, system prompt or markers
    usage: Usage | None
    cost_usd: float | None
    rates: Rates | None
    terms: CacheTerms
    server_reason: str | None
    server_missed_tokens: int | None
    parent: str | None
    link: str | None
    idle: float | None
    lifetime: int | None
    reusable_tokens: int | None
    context: Context | None
    cache_break: Break | None
    markers: tuple[Marker, ...]
    head: int  # the same for calls with the same tools and system prompt; 0 if unknown
    calls_tool: bool
    tool_result: str  # the tool that gave the largest result that this call added
    large_results: tuple[LargeResult, ...] = ()  # that it added, largest first
    service: str | None = None
    host: str | None = None
    release: str | None = None
    ledger: Ledger | None = None
    sighting: Sighting | None = None  # where the request was seen, and never in format 1
    layout: Layout | None = None  # likewise
    trigger: str | None = None
    session: SessionLabel | None = None

    def shows(self, aspect: Aspect) -> bool:
        return aspect in SHOWN[self.sighted().visible]

    def sighted(self) -> Sighting:
        """Format 1 kept no sighting, so there the witness is worked out from what each way in fills."""
        witness: Witness = "log" if self.line else "hook" if self.call_site else "proxy"
        tokens = (self.usage.prompt, self.usage.read or 0) if self.usage else None
        visible: Visibility = "request" if self.seen else "usage"
        return self.sighting or Sighting(witness, visible, self.started, self.duration, tokens)


class Traffic(Struct, frozen=True):
    """One agent's latest calls to one model, as advice replays them."""

    agent: str
    model: str
    calls: list[StoredCall]  # those with usage, oldest first
    left_out: int  # earlier calls in scope
    prompts: dict[int, Prompt]  # by `StoredCall.head`: the latest prompt with each of the commonest
