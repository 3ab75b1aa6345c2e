"""The ways in which agents write a summary and put it into their history. None uses an English word for it."""

import json

from otelctx.simulator import Reply, ToolCall
from tests.support.traffic import Agent
from tests.support.wires import WIRES

INSTRUCTION = "Notiere kurz, was bisher erledigt wurde und was noch fehlt."


def _letters(world, first, last, count):
    return "".join(chr(world.random.randint(ord(first), ord(last))) for _ in range(count))


def _words(world, first, last, count):
    return " ".join(_letters(world, first, last, world.random.randint(3, 8)) for _ in range(count))


LANGUAGES = {
    "english": lambda world: world.prose(300),
    "chinese": lambda world: "".join(_letters(world, "一", "龥", 14) + "。" for _ in range(12)),
    "japanese": lambda world: "".join(_letters(world, "ぁ", "ん", 9) + "、。"[n % 2] for n in range(30)),
    "thai": lambda world: " ".join(_letters(world, "ก", "ฮ", 30) for _ in range(20)),
    "russian": lambda world: " ".join(_words(world, "\u0430", "я", 9) + "." for _ in range(15)),
    "bullets": lambda world: "\n".join(f"- {_words(world, 'a', 'z', 2)}" for _ in range(30)),
}


def _strings(value):
    if isinstance(value, dict | list):
        return [text for each in (value.values() if isinstance(value, dict) else value) for text in _strings(each)]
    return [value] if isinstance(value, str) else []


def transcript(turns):
    return "\n".join(_strings(turns))


def small_agent(world, wire=WIRES["messages"]):
    """Its head is just long enough to be cached, which keeps tests quick."""
    agent = Agent(world, wire)
    agent.tools, agent.system = agent.tools[:2], [world.prose(500), world.prose(100)]
    return agent


def helper(agent, system=INSTRUCTION):
    """Another agent on the same provider, with a short system prompt and no tools."""
    other = Agent(agent.world, agent.wire, like=agent)
    other.tools, other.system, other.params = [], [system], agent.params
    return other


def appended(agent, answer, keep=0):
    """The conversation itself is asked."""
    return agent.send(answer, [*agent.history, [agent.wire.user(INSTRUCTION)]])


def replayed(agent, answer, keep=0):
    """Another agent is sent the older messages as they are."""
    return helper(agent).send(answer, [*agent.history[: -keep or None], [agent.wire.user(INSTRUCTION)]])


def flattened(agent, answer, keep=0):
    """Another agent is sent the older messages as one text."""
    return helper(agent).send(answer, [[agent.wire.user(transcript(agent.history[: -keep or None]))]])


SUMMARISERS = {each.__name__: each for each in (appended, replayed, flattened)}


def made_up_turn(agent, reply, result=""):
    """A turn of the model's that no observed call produced. The simulator spells it in the agent's wire format."""
    provider, wire = agent.world.new_provider(default=reply), agent.wire
    body = {"model": agent.model, **wire.body([], [], [wire.user("?")])}
    messages, ids = wire.reply(provider.handle(wire.url, json.dumps(body).encode()).data)
    return messages + (wire.results([(id, result) for id in ids]) if ids else [])


def _as_user(agent, summary):
    return [[agent.wire.user(f"Stand: {summary} Weiter.")]]


def _as_assistant(agent, summary):
    return [[agent.wire.user("Wo waren wir?")], [*made_up_turn(agent, summary), agent.wire.user("Weiter.")]]


def _as_system(agent, summary):
    agent.system = [*agent.system[:2], f"Stand:\n{summary}"]
    return [[agent.wire.user("Weiter.")]]


def _as_tool_result(agent, summary):
    return [[agent.wire.user("Weiter.")], made_up_turn(agent, ToolCall("recall"), json.dumps({"notes": summary}))]


def _as_arguments(agent, summary):
    return [[agent.wire.user("Weiter.")], made_up_turn(agent, ToolCall("remember", {"notes": summary}), "ok")]


def _behind_reminders(agent, summary):
    reminders = [f"<system-reminder>{agent.world.prose(300)}</system-reminder>" for _ in range(10)]
    return [[agent.wire.user([agent.wire.text(text) for text in (*reminders, summary)])]]


def _before_a_long_question(agent, summary):
    return [[agent.wire.user(f"{summary}\n\n{agent.world.prose(3_000)}")]]


def _after_the_task(agent, summary):
    return [agent.history[0], [agent.wire.user(summary)]]


# Each gives the turns that stand in place of the history.
PLACES = {
    "user": _as_user,
    "assistant": _as_assistant,
    "system": _as_system,
    "tool_result": _as_tool_result,
    "arguments": _as_arguments,
    "behind_reminders": _behind_reminders,
    "before_a_long_question": _before_a_long_question,
    "after_the_task": _after_the_task,
}


def compact(agent, summariser="appended", place="user", keep=0, language="english", structured=False):
    """Returns the summariser's call. A `structured` one gives its summary as the arguments of a tool call."""
    summary = LANGUAGES[language](agent.world)
    answer = Reply(tool_calls=[ToolCall("notes", {"text": summary})]) if structured else summary
    sent = SUMMARISERS[summariser](agent, answer, keep)
    agent.history = PLACES[place](agent, summary) + (agent.history[-keep:] if keep else [])
    return sent
