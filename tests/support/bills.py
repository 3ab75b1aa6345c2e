"""What the simulated provider charged, beside what otelctx says a change would save."""

from otelctx.analysis.advice import appraise
from otelctx.storage import queries


def bill(agent):
    """From the provider's usage and prices alone: no analysis goes into a call's cost."""
    return sum(sent.analysed.call.cost_usd for sent in agent.world.sent)


def advice(agent):
    with agent.world.memory.reading() as db:
        return {one.kind: one for one in appraise(queries.traffic(db)).advice}


def savings(store):
    """Each problem with its saving, costliest first."""
    with store.reading() as db:
        found = appraise(queries.traffic(db))
        return [(problem, found.saving(problem.id, problem.lost_tokens)) for problem in queries.problems(db)]


def markers(tools="5m", system="5m", messages="5m"):
    """An `Agent.edit` that gives each marker of a Messages request a lifetime, or with None removes it."""

    def edit(body):
        places = (body["tools"], tools), (body["system"], system), (body["messages"][-1]["content"], messages)
        for blocks, ttl in places:
            if blocks and ttl:
                blocks[-1]["cache_control"]["ttl"] = ttl
            elif blocks:
                del blocks[-1]["cache_control"]

    return edit


# By the title of a piece of advice or of a step.
LIFETIMES = {
    "Cache for 5 minutes": ("5m", "5m", "5m"),
    "Cache for an hour": ("1h", "1h", "1h"),
    "Cache the tools and system prompt for an hour, and the history for 5 minutes": ("1h", "1h", "5m"),
}
