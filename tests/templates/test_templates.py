"""What a template is, through the real SDKs and the simulated provider."""

import itertools
import os
import random
import re
import socket
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai

import otelctx
from otelctx.simulator import Simulator
from otelctx.storage import Store
from otelctx.testing import simulate
from tests.sources.found import data
from tests.support import commands, support_app
from tests.support.gemini import GeminiSimulator
from tests.support.live import finish, start, write_script
from tests.support.serving import Serving
from tests.support.support_app import prose

RULES, MORE = prose("rules", 80), prose("more", 40)
NAMES = "Ann Lee", "Bo Diaz", "Cy Young", "Di Park", "Ed Cho", "Flo Ito"
MARKER = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture
def simulator():
    numbers = itertools.count()
    otelctx.instrument()
    with Simulator(default=lambda _: prose(next(numbers) + 100, 2)) as simulator:
        yield simulator
    otelctx.uninstrument()


@pytest.fixture(params=["anthropic", "openai"])
def ask(request, simulator):
    """`ask(system, messages, tools)` gives the reply's text. A tool is its name, description and schema."""
    claude = anthropic.Anthropic(base_url=simulator.url, api_key="key")
    gpt = openai.OpenAI(base_url=f"{simulator.url}/v1", api_key="key")

    def of_claude(system, messages, tools=()):
        listed = [{"name": name, "description": text, "input_schema": schema} for name, text, schema in tools]
        blocks = [
            {"type": "text", "text": text, **MARKER} for text in ([system] if isinstance(system, str) else system)
        ]
        options = {"system": blocks, "messages": messages, "tools": listed, **MARKER}
        return claude.messages.create(model="claude-sonnet-4-5", max_tokens=99, **options).content[0].text

    def of_gpt(system, messages, tools=()):
        functions = [{"name": name, "description": text, "parameters": schema} for name, text, schema in tools]
        listed = [{"type": "function", "function": it} for it in functions] or openai.omit
        blocks = [{"role": "system", "content": text} for text in ([system] if isinstance(system, str) else system)]
        reply = gpt.chat.completions.create(model="gpt-5", messages=[*blocks, *messages], tools=listed)
        return reply.choices[0].message.content

    with claude, gpt:
        yield of_claude if request.param == "anthropic" else of_gpt


def talk(ask, system, conversations=3, turns=3, tools=lambda c, t: (), opening=lambda c: prose(f"question {c}", 1)):
    """Each function is given the number of the conversation, and of the turn."""
    for c in conversations if isinstance(conversations, range) else range(conversations):
        messages = [{"role": "user", "content": opening(c)}]
        for t in range(turns):
            reply = ask(system(c, t), messages, tools(c, t))
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": prose(f"{c} {t}", 8)}]


def report():
    otelctx.flush()
    return data(Store(Path(os.environ["OTELCTX_DB"])))


def regions(template):
    """Without the user's first question, which is a region of every chat."""
    return [it for it in template["regions"] if it["static_behind"] or it["problems"] or it["first_line"] > 1]


def shape(template):
    return [(it["first_line"], it["last_line"], it["looks"], it["varies"]) for it in regions(template)]


def test_a_router_a_subagent_and_a_summariser_are_three_templates(ask):
    @otelctx.observe(agent="desk")
    def desk(c):
        talk(ask, lambda c, t: prose("router", 70), range(c, c + 1), 1, opening=lambda c: prose(f"route {c}", 1))
        talk(ask, lambda c, t: f"Step {c}{t}\n{RULES}", range(c, c + 1))
        talk(ask, lambda c, t: prose("summary", 70), range(c, c + 1), 1, opening=lambda c: prose(f"notes {c}", 1))

    for c in range(4):
        desk(c)
    found = report()
    assert [(it["agent"], it["calls"], shape(it)) for it in found["templates"]] == [
        ("desk", 4, []),
        ("desk", 12, [(1, 1, "a counter", "call")]),
        ("desk", 4, []),
    ]
    assert [it["id"] for it in found["problems"]] == found["templates"][1]["regions"][0]["problems"]


def test_two_releases_are_two_templates_and_their_difference_is_no_region(ask):
    for release in "v1", "v2":
        otelctx.instrument(release=release)
        talk(ask, lambda c, t, it=release: f"{RULES}\nThis is {it}.\n{MORE}", opening=lambda c, it=release: f"{it} {c}")
    assert [(it["release"], shape(it)) for it in report()["templates"]] == [("v1", []), ("v2", [])]


def test_tenants_that_share_most_of_a_prompt_are_one_template(ask):
    talk(ask, lambda c, t: f"{RULES}\n{prose(f'tenant {c % 3}', 25)}\n{MORE}", conversations=9, turns=2)
    [template] = report()["templates"]
    assert shape(template) == [(81, 105, None, "group")]
    assert regions(template)[0]["values"] == 3


def test_agents_that_share_only_boilerplate_are_not(ask):
    talk(ask, lambda c, t: f"{prose('boilerplate', 15)}\n{prose(f'agent {c % 2}', 80)}", conversations=6)
    found = report()
    assert ([shape(it) for it in found["templates"]], found["problems"]) == ([[], []], [])


def test_a_region_that_shifts_is_one_region_and_one_problem(ask):
    talk(
        ask, lambda c, t: f"{RULES}\n{prose(f'profile {c}', 2 + 3 * c)}\n{MORE}\nOpen tickets: {c}{t}\n{prose(1, 9)}", 4
    )
    found = report()
    profile, counter = regions(found["templates"][0])
    assert shape(found["templates"][0]) == [(81, 91, None, "conversation"), (132, 132, "a counter", "call")]
    assert len(counter["problems"]) == 1 and counter["problems"] != profile["problems"]
    assert profile["static_behind"] > 4 * counter["static_behind"] > 0


def test_a_name_right_above_retrieved_text_is_a_region_of_its_own(ask):
    talk(ask, lambda c, t: f"{RULES}\nYou help {NAMES[c]}.\n{prose(f'{c} {t} found', 3 + t)}\n{MORE}", 4)
    assert shape(report()["templates"][0]) == [(81, 81, "a name", "conversation"), (82, 86, None, "call")]


@pytest.mark.parametrize(("conversations", "turns", "count"), [(3, 3, 2), (1, 2, 1)])
def test_a_heading_parts_two_passages_once_it_cannot_be_chance(ask, conversations, turns, count):
    def system(c, t):
        return f"{RULES}\n{prose(f'{c} {t} a', 4)}\n## Memories\n{prose(f'{c} {t} b', 4)}\n{MORE}"

    talk(ask, system, conversations, turns)
    assert len(regions(report()["templates"][0])) == count


def test_parts_that_are_appended_to_geminis_instruction_are_one_problem():
    numbers = itertools.count()
    with GeminiSimulator(default=lambda _: prose(next(numbers), 2)) as simulator:
        client = otelctx.observe(genai.Client(api_key="key", http_options={"base_url": simulator.url}))
        contents, parts = [], [{"text": RULES}]
        for turn in range(6):
            contents.append({"role": "user", "parts": [{"text": prose(f"ask {turn}", 120)}]})
            config = {"system_instruction": {"parts": parts}}
            reply = client.models.generate_content(model="gemini-2.5-flash", contents=contents, config=config)
            contents.append(reply.candidates[0].content)
            parts = [*parts, {"text": prose(f"memory {turn}", 3)}]
    found = report()
    otelctx.uninstrument()
    [problem], [region] = found["problems"], found["templates"][0]["regions"]
    assert (region["where"], region["more_blocks"]) == ("systemInstruction.parts[1]", 4)
    assert region["problems"] == [problem["id"]]


def test_a_tools_description_and_schema_each_have_their_region(ask):
    def tools(c, t):
        schema = {"type": "object", "properties": {"project": {"type": "string", "enum": [f"project-{c}"]}}}
        search = f"Search the orders.\nThere are {c}{t} open ones.\nNewest come first."
        return [("assign", "Assign a ticket.", schema), ("search", search, {"type": "object"})]

    talk(ask, lambda c, t: RULES, tools=tools)
    schema, description = regions(report()["templates"][0])
    assert (schema["where"], schema["varies"]) == ("tools[0]", "conversation")
    assert (description["where"], description["first_line"], description["looks"]) == ("tools[1]", 2, "a counter")
    assert len(description["problems"]) == 1 and description["static_behind"] > 1000


def test_a_field_ahead_of_an_opening_messages_instructions(ask):
    talk(
        ask,
        lambda c, t: "Be brief.",
        5,
        1,
        opening=lambda c: f"Ticket {c}0\n{RULES}\n{MORE}\n{prose(f'question {c}', 2)}",
    )
    found = report()
    ticket, question = found["templates"][0]["regions"]
    assert shape(found["templates"][0]) == [(1, 1, "a counter", "call"), (122, 123, None, "call")]
    assert ticket["where"].startswith("messages[")
    assert (ticket["problems"], question["problems"]) == ([found["problems"][0]["id"]], [])


def test_a_history_in_one_message_is_one_region(ask):
    for c in range(3):
        history = prose(f"task {c}", 2)
        for t in range(5):
            reply = ask(RULES, [{"role": "user", "content": f"{MORE}\n{history}\n{prose('now act', 40)}"}])
            history += f"\n{reply}\n{prose(f'{c} {t} seen', 30)}"
    found = report()
    [region] = found["templates"][0]["regions"]
    assert (region["first_line"], region["last_line"], region["varies"]) == (41, 170, "call")
    assert region["static_behind"] > 500
    assert len(found["problems"]) <= 1 and region["problems"] == [it["id"] for it in found["problems"]]


def test_a_region_that_costs_nothing_is_shown_and_is_no_problem(ask):
    talk(ask, lambda c, t: [RULES, f"You help {NAMES[c]}."], conversations=5)
    found = report()
    name, _ = found["templates"][0]["regions"]
    assert (name["looks"], name["varies"], name["problems"]) == ("a name", "conversation", [])
    assert (found["problems"], found["plan"]["steps"]) == ([], [])


@pytest.mark.parametrize("seed", range(3))
def test_random_fields_are_all_found_at_once(ask, seed):
    rng = random.Random(seed)
    places = dict(zip(rng.sample(range(0, 80, 4), 3), ["call", "conversation", "group"], strict=True))

    def system(c, t):
        values = {"call": f"{c}{t}", "conversation": c, "group": c % 2}
        return "\n".join(f"Value {values[places[n]]}" if n in places else it for n, it in enumerate(RULES.split("\n")))

    talk(ask, system, conversations=6, turns=2)
    found = [(it["first_line"] - 1, it["varies"]) for it in regions(report()["templates"][0])]
    assert found == sorted(places.items())


def test_across_processes_and_hosts(tmp_path, monkeypatch):
    code = f'otelctx.instrument()\nask("Hello", system=f"""Be kind to all.\nYou run on {{sys.argv[1]}}.\n{RULES}""")'
    (project := tmp_path / "project").mkdir()
    script = write_script(project, code)
    monkeypatch.setenv("OTELCTX_HASH_KEY", "the fleet's")
    with Simulator() as simulator, Serving() as server:
        for host in "Alder", "Birch", "Cedar":
            variables = {"OTELCTX_SERVER": server.url, "OTEL_RESOURCE_ATTRIBUTES": f"host.name={host}"}
            finish(start(script, simulator.url, host, HOME=str(tmp_path / host), **variables))
        server.stop()
    found = commands.report("--source", project)
    [region] = found["templates"][0]["regions"]
    assert len({it["host"] for it in found["calls"]} - {socket.gethostname()}) == 3
    assert (region["first_line"], region["looks"], len(region["problems"])) == (2, "a name", 1)
    assert region["source"] == f"app.py:{script.read_text().splitlines().index('You run on {sys.argv[1]}.') + 1}"
    monkeypatch.delenv("OTELCTX_HASH_KEY")
    assert "another key" in commands.otelctx("report", "--source", project).stdout


def test_a_langgraph_agent_with_a_jinja_prompt(tmp_path, monkeypatch):
    log = support_app.run(project := tmp_path / "project", os.environ | {"OTELCTX_NOTIFY_USD_PER_MONTH": "0"})
    monkeypatch.chdir(project)
    found = commands.report()
    assert [(it["source"], it["looks"], it["varies"]) for it in regions(found["templates"][0])] == [
        ("mcp_tools.py:11", "a reordering", "sometimes"),
        ("prompts/system.j2:1", "a name", "group"),
        ("prompts/customer.j2:1", "a name", "conversation"),
        ("prompts/system.j2:123", "a counter", "call"),
        ("prompts/system.j2:155", None, "call"),
    ]
    _, _, name, counter, articles = [set(it["problems"]) for it in regions(found["templates"][0])]
    assert name and counter and len(name | counter | articles) == len(name) + len(counter) + len(articles)
    in_regions = {id for it in found["templates"][0]["regions"] for id in it["problems"]}
    assert {it["id"] for it in found["problems"] if it["cause"].endswith("_changed")} <= in_regions
    assert "prompts/system.j2:123" in " ".join(step["how"] for step in found["plan"]["steps"])

    text = commands.otelctx("report").stdout
    assert re.search(r"Source +prompts/system.j2:123 +Queue depth: \{\{ depth \}\}\n(.*\n)? +Code +app.py", text)
    assert re.search(r"line 123 +a counter +\d+ tokens +on every call +prompts/system.j2:123\n", text)
    assert re.search(r"lines 3-122 +static +[\d,]+ tokens\n", text)
    assert "Template of support, from 36 calls" in commands.otelctx("report", "--all").stdout
    assert prose("policy", 1) not in text + str(found)

    region = r"system\[0\].*(\n.*)?Line 123 changed.*it looks like a counter"
    assert re.search(f"prompt cache break .*{region}", log) and re.search(f"Problem \\w+ appeared.*{region}", log)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("otelctx.db*"))
    assert "system.j2" not in log and b"system.j2" not in stored and b"Queue depth" not in stored


def test_a_failed_assertion_gives_the_source_ahead_of_the_call_site(tmp_path):
    (tmp_path / "system.txt").write_text(template := f"{RULES}\nStep {{step}}\n{MORE}")
    with simulate() as simulation, anthropic.Anthropic() as client:
        simulation.source = tmp_path
        for step in range(3):
            options = {"system": template.format(step=step), "messages": [{"role": "user", "content": "Hi"}]}
            client.messages.create(model="claude-sonnet-4-5", max_tokens=9, **options, **MARKER)
    with pytest.raises(AssertionError, match=r"source +system.txt:81 +Step \{step\}\n +from "):
        simulation.assert_keeps_cache()
