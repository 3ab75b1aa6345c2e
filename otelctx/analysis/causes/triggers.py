"""What came just before a call whose request was not seen, where that is known to bring misses.

A trigger is a lead and never proof, so reports give it with the share of such calls that missed. An ordinary new turn
is none. The first trigger that applies is taken, so the strongest leads come first.
"""

from msgspec import Struct

from otelctx.analysis.causes.evidence import Evidence

LONG_PAUSE = 300  # seconds; most caches keep an entry at least this long


class Trigger(Struct, frozen=True):
    event: str  # completes "just after"
    fix: str


TRIGGERS = {
    "summariser": Trigger(
        "the agent asked for a summary",
        "The agent may send that request without its usual tools. Compact less often, or start a new session instead.",
    ),
    "version": Trigger(
        "a change of the agent's version",
        "A new version may bring a new system prompt or tools. Finish a long session before you update.",
    ),
    "resume": Trigger(
        "the session was resumed",
        "A restart builds the system prompt and tools anew. Leave the agent open, or resume with the same options "
        "and MCP servers.",
    ),
    "fork": Trigger(
        "the session was forked or resumed under a new id",
        "A fork may have its own cache key or tools. Give a subagent a short brief rather than the whole history.",
    ),
    "tool_search": Trigger(
        "a tool search",
        "Loading a tool can change the tool list. Have the tools that a task needs loaded at its start.",
    ),
    "tool_list": Trigger(
        "a change in the tools on offer",
        "Connect MCP servers and plugins before the first prompt, and leave them on.",
    ),
    "api_error": Trigger(
        "an API error",
        "The retry may have reached another machine. If it recurs, check the provider's status and any gateway.",
    ),
    "skill": Trigger(
        "a skill was loaded",
        "A skill can set its own effort, model or tools. Remove those settings, or run it early or in a subagent.",
    ),
    "command": Trigger(
        "a slash command",
        "A command can change the effort, model or tools. Run it early in a session, or in a subagent.",
    ),
    "first_prompt": Trigger(
        "the first typed prompt of a session that a plan or a command began",
        "Type a short prompt early in such a session, while a miss costs little.",
    ),
    "shorter_prompt": Trigger(
        "the prompt shrank without a compaction",
        "The agent probably dropped old tool results or reasoning. Keep large output out of the main session, or "
        "compact before the window is nearly full.",
    ),
    "interruption": Trigger(
        "an interruption",
        "An interrupted turn may be rewritten or dropped. Where you can, queue your message instead.",
    ),
    "mode": Trigger(
        "a change of mode or permissions",
        "A mode can have its own instructions and tools. Choose it at the start of a session.",
    ),
    "pause": Trigger(
        f"a pause of over {LONG_PAUSE // 60} minutes",
        "This cache is best-effort, and may drop an entry that soon. Compact before a long pause.",
    ),
}


def trigger(found: Evidence) -> str | None:
    call, parent = found.call, found.parent
    if call.seen or found.link.kind != "continues":
        return None
    # Where the proxy saw the parent, its release is the deployment's and not the agent's version.
    versions = {call.origin.release, None if parent.head else parent.release} - {None}
    measured = {
        "summariser": call.origin.compacting,
        "version": len(versions) > 1,
        "fork": len({call.origin.conversation, parent.conversation} - {None}) > 1 and not parent.head,
        "shorter_prompt": found.usage.prompt < (parent.tokens or 0) and call.summed == 1,
        "pause": found.rules.best_effort and (found.idle or 0) > LONG_PAUSE,
    }
    if not (call.events or any(measured.values())):
        return None
    return next(name for name in TRIGGERS if name in call.events or measured.get(name))
