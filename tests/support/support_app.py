"""A LangGraph support agent with a Jinja prompt, three tenants and four faults, as a project in a folder."""

import random
import subprocess
import sys

from tests.support.traffic import WORDS


def prose(seed, lines):
    rng = random.Random(seed)
    return "\n".join(" ".join(rng.choices(WORDS.split(), k=12)).capitalize() + "." for _ in range(lines))


FILES = {
    "prompts/customer.j2": "You are speaking with {{ customer }}.\n",
    "prompts/system.j2": f"""\
You are the support agent of {{{{ tenant }}}}.
{{% include "customer.j2" %}}
{prose("policy", 120)}
Queue depth: {{{{ depth }}}}
{prose("style", 30)}
{{% for article in articles %}}
{{{{ article }}}}
{{% endfor %}}
{prose("closing", 10)}
""",
    "mcp_tools.py": '''\
from langchain_core.tools import tool


@tool
def find_order(number: int) -> str:
    """Look up an order by its number."""


@tool
def refund(number: int) -> str:
    """Refund an order in full."""


def discovered(turn):
    return [find_order, refund][:: turn % 4 < 3 or -1]
''',
    "app.py": """\
import asyncio, random, uuid
import jinja2, otelctx
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import SystemMessage
from langgraph.graph import START, MessagesState, StateGraph
from otelctx.simulator import Simulator
from mcp_tools import discovered

prompts = jinja2.Environment(loader=jinja2.FileSystemLoader("prompts"), trim_blocks=False)
CUSTOMERS = "Ann Lee", "Bo Diaz", "Cy Young", "Di Park", "Ed Cho", "Flo Ito", "Gus Roy", "Hal Wu", "Ida Fox"
rng = random.Random(0)

async def answer(state, config):
    facts, turn = config["configurable"], len(state["messages"]) // 2
    articles = [f"Article {rng.getrandbits(60):x} explains returns." for _ in range(rng.randint(3, 6))]
    text = prompts.get_template("system.j2").render(facts, depth=rng.randrange(900), articles=articles)
    system = SystemMessage([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])
    return {"messages": await facts["model"].bind_tools(discovered(turn)).ainvoke([system, *state["messages"]])}

agent = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()

@otelctx.observe(agent="support")
async def main(url):
    model = ChatAnthropic(model="claude-sonnet-4-6", base_url=url, api_key="simulated")
    for number, customer in enumerate(CUSTOMERS):
        facts, messages = {"model": model, "customer": customer, "tenant": ["Acme", "Bolt", "Cove"][number % 3]}, []
        for _ in range(4):
            question = ("user", f"Where is order {uuid.uuid4()}?")
            messages = (await agent.ainvoke({"messages": [*messages, question]}, {"configurable": facts}))["messages"]

with Simulator(default=lambda request: f"Parcel {uuid.uuid4()} has shipped.") as simulator:
    asyncio.run(main(simulator.url))
import sys; assert not [name for name in sys.modules if name.startswith(("otelctx.repository", "pathspec"))]
""",
}


def run(folder, env=None):
    """Write it there and run it. Returns its log."""
    for path, text in FILES.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    done = subprocess.run([sys.executable, "app.py"], cwd=folder, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stderr
