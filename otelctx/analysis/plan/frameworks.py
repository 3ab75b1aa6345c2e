"""What each framework and coding agent lets its user change, and in which words. The plan asks for nothing else."""

from collections.abc import Callable, Collection

from msgspec import Struct

PLACES = ("static", "group", "system", "opening", "history")  # for a marker; see `layout`


class Framework(Struct, frozen=True):
    editable: bool = True  # a coding agent's user can change settings, but neither the prompt nor its markers
    places: tuple[str, ...] = PLACES
    marker: str = ""  # what it takes for every provider's marker
    # Where one setting stands for all markers, which then have one lifetime. It is given their places, whether some
    # text follows the history, and the lifetime if that is not the default.
    setting: Callable[[Collection[str], bool, str | None], str] | None = None
    marking: str = ""  # where markers go in
    passing: str = ""  # how to send a last block that is not kept in the history
    lifetimes: dict[int, str] = {}  # by seconds
    window: str = ""  # how to compact at `{tokens}`


def _pydantic_ai(places: Collection[str], passing: bool, ttl: str | None) -> str:
    by_hand = passing and "history" in places  # its own marker would land on the block that is not kept
    config = [f'"retention": "{ttl}"'] * bool(ttl) + ['"messages": False'] * (by_hand or "history" not in places)
    point = f" Put `CachePoint({f'ttl={ttl!r}' if ttl == '1h' else ''})` first in that last part." * by_hand
    value = "False" if not places else f"{{{', '.join(config)}}}" if config else "True"
    return (
        f'Use `model_settings={{"cache": {value}}}`, and no other cache setting.{point} Only static text goes in '
        "`instructions=`: return the rest of the system prompt from `@agent.instructions` functions."
    )


def _dspy(places: Collection[str], _passing: bool, ttl: str | None) -> str:
    prefix = 'prefix="history"' if "history" in places else 'prefix="stable"' if places else 'mode="off"'
    retention = ', retention="long"' * bool(ttl)
    return f"Give `dspy.LM` `prompt_cache=dspy.lm15.CacheConfig({prefix}{retention})`."


FRAMEWORKS = {
    "Claude Code": Framework(
        editable=False,
        lifetimes={300: "Set `FORCE_PROMPT_CACHING_5M=1`.", 3_600: "Set `ENABLE_PROMPT_CACHING_1H=1`."},
        window="Set `CLAUDE_CODE_AUTO_COMPACT_WINDOW={tokens}`.",
    ),
    "Codex": Framework(editable=False, window="Set `model_auto_compact_token_limit = {tokens}` in config.toml."),
    "Gemini CLI": Framework(editable=False),
    "OpenCode": Framework(editable=False),
    "DSPy": Framework(
        places=("system", "history"),
        setting=_dspy,
        passing="In DSPy, make it the signature's last input field.",
    ),
    "LangChain": Framework(
        marking="In LangChain, give such a message's `content` as a list of blocks, and drop any caching middleware.",
        passing="In a LangChain agent, add that block in a `wrap_model_call` middleware.",
        lifetimes={3_600: 'With `AnthropicPromptCachingMiddleware`, that is `ttl="1h"`.'},
    ),
    "LiteLLM": Framework(
        marker="cache_control", marking="In LiteLLM, give such a message's `content` as a list of parts."
    ),
    "OpenAI Agents": Framework(
        passing="In the Agents SDK, add that block with `RunConfig(call_model_input_filter=...)`."
    ),
    "Pydantic AI": Framework(
        places=("static", "history"),
        setting=_pydantic_ai,
        passing="In Pydantic AI, add that block as a last `UserPromptPart` in `Hooks(model_request=...)`.",
    ),
}


def framework(name: str | None) -> Framework:
    """Any other program writes its requests itself."""
    return FRAMEWORKS.get(name or "", Framework())
