"""Real libraries compact in an instrumented process. Only thrash reaches the webhook."""

import asyncio
from pathlib import Path

import pytest

import otelctx
from otelctx.simulator import ToolCall
from tests.support.commands import report
from tests.support.reading import SIZES, ReadingModel, assert_judged_rightly, prose
from tests.support.receivers import Inbox

INSTRUCTIONS = prose(6_000, "instructions")
TRIGGER = 12_000  # tokens


def read_module(path: str) -> str:
    """Read one module."""
    return Path(path).read_text()


def langchain(model):
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_openai import ChatOpenAI

    llm = ChatOpenAI(model="gpt-4.1", base_url=f"{model.url}/v1", api_key="none")
    summarise = SummarizationMiddleware(
        llm, trigger=("tokens", TRIGGER), keep=("messages", 2), trim_tokens_to_summarize=None
    )
    agent = create_agent(llm, [read_module], system_prompt=INSTRUCTIONS, middleware=[summarise])
    agent.invoke({"messages": [("user", "Read every module.")]})


def openai_agents(model):
    """Its session compacts between runs, at the provider's endpoint."""
    import agents
    import openai

    def full(context):
        return len(str(context["session_items"])) > 4 * TRIGGER

    async def converse():
        async with openai.AsyncOpenAI(base_url=f"{model.url}/v1", api_key="none") as client:
            llm = agents.OpenAIResponsesModel("gpt-4.1", client)
            agent = agents.Agent("reader", instructions=INSTRUCTIONS, model=llm, tools=[tool])
            session = agents.OpenAIResponsesCompactionSession("s", kept, client=client, should_trigger_compaction=full)
            while not model.finished:
                await agents.Runner.run(agent, "Read the next modules.", session=session)

    model.turn, tool, kept = 2, agents.function_tool(read_module), agents.SQLiteSession("s")
    asyncio.run(converse())
    kept.close()


@pytest.mark.parametrize("health", SIZES)
@pytest.mark.parametrize("library", [langchain, openai_agents])
def test_library(library, health, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    with Inbox() as webhook, ReadingModel(lambda path: ToolCall("read_module", {"path": path}), health) as model:
        otelctx.instrument(webhook=webhook.url)
        try:
            library(model)
            assert otelctx.flush()
        finally:
            otelctx.uninstrument()
    assert_judged_rightly(health, "read_module", model.compactions, report(), webhook.json())
