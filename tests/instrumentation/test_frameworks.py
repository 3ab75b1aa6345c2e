"""Real frameworks under the one decorator, each with a fault of its own kind."""

import asyncio

import pytest

import otelctx
from otelctx.simulator import ToolCall
from tests.support.live import MANUAL, MODEL, request

MARKED = {"type": "ephemeral"}

pytestmark = pytest.mark.usefixtures("offline_frameworks")


def breaks(found, agent):
    otelctx.flush()
    for origin in [it.call.origin for it in found.calls]:
        assert (origin.agent, "test_frameworks.py:" in origin.call_site) == (agent, True)
    return [it.cache_break and (it.cache_break.cause, it.cache_break.where) for it in found.calls]


def test_litellm_with_a_clock_in_the_system_prompt(simulator, found):
    import litellm

    def arguments(clock):
        system = [{"type": "text", "text": f"It is {clock}. {MANUAL}", "cache_control": MARKED}]
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hello"}]
        return {"model": f"anthropic/{MODEL}", "messages": messages, "api_base": simulator.url, "api_key": "key"}

    @otelctx.observe
    async def helpdesk():
        litellm.completion(**arguments("09:41"))
        list(litellm.completion(**arguments("09:41"), stream=True))
        await litellm.acompletion(**arguments("09:42"))
        _ = [chunk async for chunk in await litellm.acompletion(**arguments("09:42"), stream=True)]

    asyncio.run(helpdesk())
    assert breaks(found, "helpdesk") == [None, None, ("system_changed", "system[0]"), None]


def test_litellms_calls_from_rust_are_said_to_go_unseen(simulator, captured, caplog):
    import litellm

    arguments = request() | {"model": f"anthropic/{MODEL}", "api_base": simulator.url, "api_key": "key"}
    del arguments["cache_control"]
    asyncio.run(litellm.anthropic_messages(**arguments))
    assert (len(simulator.requests), len(captured) + caplog.text.count("sending calls from Rust")) == (1, 1)


def test_langchain_with_tools_in_no_fixed_order(simulator, found):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.messages import HumanMessage, SystemMessage

    model = ChatAnthropic(model=MODEL, base_url=simulator.url, api_key="key")
    tools = [{"name": name, "description": name, "input_schema": {"type": "object"}} for name in ("find", "mail")]

    @otelctx.observe
    async def researcher():
        history = [SystemMessage([{"type": "text", "text": MANUAL, "cache_control": MARKED}]), HumanMessage("Hello")]
        history += [model.bind_tools(tools).invoke(history), HumanMessage("Go on")]
        history += [await model.bind_tools(tools).ainvoke(history), HumanMessage("And then?")]
        _ = [chunk async for chunk in model.bind_tools(tools[::-1]).astream(history)]

    asyncio.run(researcher())
    assert breaks(found, "researcher") == [None, None, ("tools_changed", "tools[0]")]


def test_pydantic_ai_with_caching_never_switched_on(simulator, found):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    def look_up() -> str:
        return "Shipped."

    simulator.script(ToolCall("look_up"), "It has shipped.")

    @otelctx.observe
    async def orders():
        model = AnthropicModel(MODEL, provider=AnthropicProvider(base_url=simulator.url, api_key="key"))
        return await Agent(model, instructions=MANUAL, tools=[look_up]).run("Where is my order?")

    assert asyncio.run(orders()).output == "It has shipped."
    assert breaks(found, "orders") == [None, ("no_marker", None)]


def test_openai_agents_with_a_counter_in_the_instructions(simulator, found):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    @function_tool
    def look_up() -> str:
        return "Shipped."

    def instructions(context, _agent):
        return f"Requests so far: {context.usage.requests}. {MANUAL}"

    simulator.script(ToolCall("look_up"), "It has shipped.")

    @otelctx.observe
    async def orders():
        model = OpenAIResponsesModel("gpt-4.1", AsyncOpenAI(base_url=simulator.url + "/v1", api_key="key"))
        return await Runner.run(Agent("Orders", instructions=instructions, model=model, tools=[look_up]), "My order?")

    assert asyncio.run(orders()).final_output == "It has shipped."
    assert breaks(found, "orders") == [None, ("system_changed", "instructions")]


def test_dspy_with_a_clock_in_the_instructions(simulator, found):
    import dspy

    simulator.default = "<answer>Shipped.</answer>"
    model = dspy.LM("openai/gpt-4.1", api_base=simulator.url + "/v1", api_key="key", cache=False)

    def program(clock):
        return dspy.Predict(dspy.Signature("question -> answer", f"It is {clock}. {MANUAL}"))

    @otelctx.observe
    async def helpdesk():
        with dspy.context(lm=model, adapter=dspy.XMLAdapter()):
            program("09:41")(question="My order?")
            await program("09:41").acall(question="My order?")
            return program("09:42")(question="My order?")

    assert asyncio.run(helpdesk()).answer == "Shipped."
    assert [it and it[0] for it in breaks(found, "helpdesk")] == [None, None, "system_changed"]
    assert all(it.call.usage for it in found.calls)


async def read(chunks):
    return [chunk async for chunk in chunks]


GRAPH_RUNS = {
    "invoke": lambda graph, state: graph.invoke(state),
    "stream": lambda graph, state: list(graph.stream(state)),
    "batch": lambda graph, state: graph.batch([state, state]),
    "ainvoke": lambda graph, state: asyncio.run(graph.ainvoke(state)),
    "astream": lambda graph, state: asyncio.run(read(graph.astream(state))),
    "astream_events": lambda graph, state: asyncio.run(read(graph.astream_events(state))),
    "abatch": lambda graph, state: asyncio.run(graph.abatch([state, state])),
    "with_config": lambda graph, state: asyncio.run(graph.with_config(tags=["a"]).ainvoke(state)),
}


@pytest.mark.parametrize("run", GRAPH_RUNS.values(), ids=GRAPH_RUNS)
def test_an_observed_langgraph_graph_keeps_its_name(simulator, captured, run):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic

    named, other = (create_agent(ChatAnthropic(model=MODEL, base_url=simulator.url, api_key="key")) for _ in "ab")
    assert otelctx.observe(named, agent="support") is named
    for graph, agent in ((named, "support"), (other, "default")):
        run(graph, {"messages": [("user", "Hello")]})
        assert {it.origin.agent for it in captured} == {agent}
        captured.clear()


async def streamed(agent):
    async with agent.run_stream("Hello") as result:
        await result.get_output()


async def stepped(agent):
    async with agent.iter("Hello") as run:
        await read(run)


AGENT_RUNS = {
    "run_sync": lambda agent: agent.run_sync("Hello"),
    "run": lambda agent: asyncio.run(agent.run("Hello")),
    "run_stream": lambda agent: asyncio.run(streamed(agent)),
    "iter": lambda agent: asyncio.run(stepped(agent)),
}


@pytest.mark.parametrize("run", AGENT_RUNS.values(), ids=AGENT_RUNS)
def test_an_observed_pydantic_ai_agent_keeps_its_name(simulator, claude, captured, run):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    model = AnthropicModel(MODEL, provider=AnthropicProvider(base_url=simulator.url, api_key="key"))
    run(otelctx.observe(Agent(model), agent="orders"))
    claude.messages.create(**request())
    assert [it.origin.agent for it in captured] == ["orders", "default"]


def test_a_handler_keeps_its_name_while_its_response_streams(claude, captured):
    import django.conf
    import flask
    from django.http import StreamingHttpResponse
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    def chunks():
        yield claude.messages.create(**request()).content[0].text

    async def async_chunks():
        yield next(chunks())

    api, site = FastAPI(), flask.Flask(__name__)

    @api.get("/sync")
    @otelctx.observe
    def in_thread():
        return StreamingResponse(chunks())

    @api.get("/async")
    @otelctx.observe
    async def in_task():
        return StreamingResponse(async_chunks())

    @site.get("/")
    @otelctx.observe
    def in_flask():
        return flask.Response(flask.stream_with_context(chunks())), 200

    pages = [TestClient(api).get("/sync"), TestClient(api).get("/async"), site.test_client().get("/")]
    assert [page.text for page in pages] == ["ok"] * 3
    if not django.conf.settings.configured:
        django.conf.settings.configure()
    assert list(otelctx.observe(lambda: StreamingHttpResponse(chunks()), agent="in_django")()) == [b"ok"]
    assert [it.origin.agent for it in captured] == ["in_thread", "in_task", "in_flask", "in_django"]
