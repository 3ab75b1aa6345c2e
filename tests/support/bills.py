"""What the simulated provider charged, beside what otelctx says a change would save."""

from otelctx.storage import queries


def bill(agent):
    """From the provider's usage and prices alone: no analysis goes into a call's cost."""
    return sum(sent.analysed.call.cost_usd for sent in agent.world.sent)


def appraisal(store):
    with store.reading() as db:
        return queries.appraisal(db, standings=queries.standings(db, queries.Filter()))


def plan(agent):
    return appraisal(agent.world.memory).plan


def advice(agent):
    return {one.kind: one for one in appraisal(agent.world.memory).advice}


def savings(store):
    """Each problem with its share of the plan, costliest first."""
    found = appraisal(store)
    with store.reading() as db:
        return [(problem, found.saving(problem.id, problem.cause)) for problem in queries.problems(db)]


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


# By the title of a step.
LIFETIMES = {
    "Cache for 5 minutes": ("5m", "5m", "5m"),
    "Cache for an hour": ("1h", "1h", "1h"),
    "Cache the tools and system prompt for an hour, and the history for 5 minutes": ("1h", "1h", "5m"),
}
