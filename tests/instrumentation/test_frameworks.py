"""Real frameworks under the one decorator, each with a fault of its own kind."""

import asyncio

import pytest

import otelctx
from otelctx.simulator import ToolCall
from tests.support.live import MANUAL, MODEL

MARKED = {"type": "ephemeral"}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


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
