"""Each kind of step, followed as written on a real framework. The simulated provider's bill must fall as promised."""

import asyncio
import dataclasses
import random
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import otelctx
from otelctx.instrumentation import attempt, diverted
from otelctx.simulator import Simulator
from otelctx.storage import Store, queries
from tests.support.bills import appraisal
from tests.support.live import MODEL
from tests.support.reading import prose

RULES = prose(14_000, "rules")
MARKED = {"type": "ephemeral"}

pytestmark = pytest.mark.usefixtures("offline_frameworks")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=time.perf_counter, time=lambda: clock.now)
    monkeypatch.setattr(attempt, "time", clock)
    return clock


@pytest.fixture
def follow(clock, scratch_home):
    """Runs a program as it is, and with `followed`. The plan's one step must have the words that `followed` obeys."""

    def run(program, followed, pause, turns, conversations):
        store, clock.now = Store(None), 1_798_000_000.0
        with provider(clock) as simulator, diverted([store.sink]):
            otelctx.instrument(store=False)
            for conversation in range(conversations):
                ask = program(simulator.url, followed)
                for turn in range(turns):
                    clock.now += pause
                    ask(prose(1_500, f"{conversation} {turn}"), time.strftime("%T", time.gmtime(clock.now)))
            assert otelctx.flush()
        otelctx.uninstrument()
        with store.reading() as db:
            bill = queries.overview(db).totals.cost_usd
        return bill, appraisal(store).plan

    def follow(program, *words, pause=20, turns=5, conversations=3):
        (before, plan), (after, left) = (run(program, it, pause, turns, conversations) for it in (False, True))
        (step,) = plan.steps
        assert [it for it in words if it not in step.how] == [], step.how
        assert plan.saving_usd == pytest.approx(before - after, rel=0.1), step.how
        assert left.steps == []

    return follow


def provider(clock):
    return Simulator(default=lambda _: f"<answer>{prose(200, clock.now)}</answer>", clock=clock.time, latency=1)


def text(words, marker=None):
    return {"type": "text", "text": words} | ({"cache_control": marker} if marker else {})


def pydantic_ai_agent(url, **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    agent, history = (
        Agent(AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url, api_key="key")), **options),
        [],
    )

    def ask(question, now, **more):
        history[:] = asyncio.run(agent.run(question, message_history=history, deps=now, **more)).all_messages()

    return ask


@pytest.mark.parametrize(
    ("cache", "words", "traffic"),
    [
        (True, '{"cache": True}', {}),
        ({"retention": "1h"}, '{"cache": {"retention": "1h"}}', {"pause": 900}),
        ({"messages": False}, '{"cache": {"messages": False}}', {"turns": 1, "conversations": 8}),
    ],
)
def test_pydantic_ai_switches_caching_on(follow, cache, words, traffic):
    def program(url, followed):
        return pydantic_ai_agent(url, instructions=RULES, model_settings={"cache": followed and cache})

    follow(program, words, **traffic)


def test_pydantic_ai_moves_a_clock(follow):
    from pydantic_ai import CachePoint, ModelRequest, UserPromptPart
    from pydantic_ai.capabilities import Hooks

    async def clock_last(context, *, request_context, handler):
        last = ModelRequest([UserPromptPart([CachePoint(), f"It is {context.deps}."])])
        return await handler(dataclasses.replace(request_context, messages=[*request_context.messages, last]))

    def program(url, followed):
        if followed:
            settings, hooks = {"cache": {"messages": False}}, [Hooks(model_request=clock_last)]
            return pydantic_ai_agent(url, instructions=RULES, model_settings=settings, capabilities=hooks)
        ask = pydantic_ai_agent(url, model_settings={"cache": True})
        return lambda question, now: ask(question, now, instructions=f"It is {now}.\n{RULES}")

    follow(program, "Hooks(model_request=", '{"cache": {"messages": False}}', "`CachePoint()` first")


def langchain_agent(url, *middleware, **options):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic

    model = ChatAnthropic(model=MODEL, base_url=url, api_key="key")
    agent, history = create_agent(model, middleware=middleware, **{"system_prompt": RULES} | options), []

    def ask(question, now):
        history[:] = agent.invoke({"messages": [*history, ("user", question)]}, context={"now": now})["messages"]

    return ask


def langchain_caching(ttl="5m"):
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    return AnthropicPromptCachingMiddleware(ttl=ttl)


def on_each_call(change):
    from langchain.agents.middleware import wrap_model_call

    return wrap_model_call(lambda request, handler: handler(request.override(**change(request))), name="change")


def test_langchain_moves_a_clock(follow):
    from langchain_core.messages import HumanMessage, SystemMessage

    def clock_first(request):
        return {"system_message": SystemMessage(f"It is {request.runtime.context['now']}.\n{RULES}")}

    def clock_last(request):
        *earlier, newest = request.messages
        newest = HumanMessage([text(newest.content, MARKED), text(f"It is {request.runtime.context['now']}.")])
        return {"system_message": SystemMessage([text(RULES, MARKED)]), "messages": [*earlier, newest]}

    def program(url, followed):
        middleware = [on_each_call(clock_last)] if followed else [on_each_call(clock_first), langchain_caching()]
        return langchain_agent(url, *middleware)

    follow(program, "line 1 of system", "`wrap_model_call`", "on the system prompt's static text; and the last block")


def test_langchain_caches_for_an_hour(follow):
    def program(url, followed):
        return langchain_agent(url, langchain_caching("1h" if followed else "5m"))

    follow(program, '`AnthropicPromptCachingMiddleware`, that is `ttl="1h"`', pause=900)


def test_langchain_sorts_its_tools(follow):
    dice = random.Random(0)
    tools = [{"name": f"t{n}", "description": prose(600, n), "input_schema": {"type": "object"}} for n in range(6)]

    def program(url, followed):
        offered = on_each_call(lambda _: {"tools": tools if followed else dice.sample(tools, len(tools))})
        return langchain_agent(url, offered, langchain_caching())

    follow(program, "Sort the tools by name")


def test_langchain_stops_trimming_its_history(follow):
    def program(url, followed):
        trimmed = on_each_call(lambda request: {"messages": request.messages[0 if followed else -9 :]})
        return langchain_agent(url, trimmed, langchain_caching())

    follow(program, "grow to 2 times its present length", turns=9)


def litellm_chat(url, request):
    import litellm

    history = []

    def ask(question, now):
        history.append({"role": "user", "content": question})
        arguments = {"model": f"anthropic/{MODEL}", "api_base": url, "api_key": "key"} | request(history, now)
        history.append({"role": "assistant", "content": litellm.completion(**arguments).choices[0].message.content})

    return ask


def marked_chat(system, history):
    newest = {"role": "user", "content": [text(history[-1]["content"], MARKED)]}
    return [{"role": "system", "content": system}, *history[:-1], newest]


def test_litellm_splits_a_block_behind_its_static_text(follow):
    names = iter(range(1000, 9999, 77))

    def program(url, followed):
        customer = f"The customer's account is {next(names)}."
        system = [text(RULES, MARKED), text(customer)] if followed else [text(f"{customer}\n{RULES}", MARKED)]
        return litellm_chat(url, lambda history, _: {"messages": marked_chat(system, history)})

    follow(program, "to the end of the system prompt", "split a block", "In LiteLLM", turns=3, conversations=6)


def test_litellm_drops_markers_that_are_never_read(follow):
    def program(url, followed):
        marker = None if followed else MARKED
        return litellm_chat(
            url, lambda _, now: {"messages": [{"role": "user", "content": [text(prose(9_000, now), marker)]}]}
        )

    follow(program, "Remove every `cache_control`", turns=1, conversations=6)


def test_litellm_keeps_one_setting(follow):
    def program(url, followed):
        def request(history, _):
            thinking = {"type": "enabled", "budget_tokens": 1024 if followed else 1024 + len(history)}
            return {"messages": marked_chat([text(RULES, MARKED)], history), "thinking": thinking}

        return litellm_chat(url, request)

    follow(program, "Choose this setting at the start")


def test_litellm_sends_one_call_ahead_of_the_rest(follow, clock):
    def program(url, followed):
        def ask(question, now):
            for part in range(4):  # on this clock they all start at once
                system = [text(prose(9_000, now[:5]), MARKED)]
                messages = [{"role": "system", "content": system}, {"role": "user", "content": f"Part {part}."}]
                litellm_chat(url, lambda *_, messages=messages: {"messages": messages})(question, now)
                clock.now += 2 * (followed and not part)

        return ask

    follow(program, "Send one call first", pause=600, turns=1)


def test_litellm_keeps_a_conversation_on_one_host(follow, clock):
    hosts, dice = {}, random.Random(1)

    def program(url, followed):
        urls = [url, hosts.setdefault(followed, stack.enter_context(provider(clock))).url]

        def request(history, _):
            return {
                "messages": marked_chat([text(RULES, MARKED)], history),
                "api_base": dice.choice(urls[: 2 - followed]),
            }

        return litellm_chat(url, request)

    with ExitStack() as stack:
        follow(program, "pin a conversation to one host", turns=8)


def test_openai_agents_moves_a_clock(follow):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner
    from agents.run import ModelInputData
    from openai import AsyncOpenAI

    def program(url, followed):
        history = []

        def clock_last(data):
            clock = {"role": "user", "content": f"It is {data.context}."}
            return ModelInputData([*data.model_data.input, clock], data.model_data.instructions)

        async def ask(question, now):
            model = OpenAIResponsesModel("gpt-4.1", AsyncOpenAI(base_url=f"{url}/v1", api_key="key"))
            agent = Agent("Orders", instructions=RULES if followed else f"It is {now}.\n{RULES}", model=model)
            config = RunConfig(call_model_input_filter=clock_last if followed else None)
            asked = [*history, {"role": "user", "content": question}]
            history[:] = (await Runner.run(agent, asked, context=now, run_config=config)).to_input_list()

        return lambda *asked: asyncio.run(ask(*asked))

    follow(program, "line 1 of instructions", "call_model_input_filter")


def test_dspy_moves_a_clock_and_switches_caching_on(follow):
    import dspy

    def program(url, followed):
        caching = {"prompt_cache": dspy.lm15.CacheConfig(prefix="stable")} if followed else {}
        model = dspy.LM(f"anthropic/{MODEL}", api_base=f"{url}/v1", api_key="key", cache=False, **caching)

        def ask(question, now):
            fields, rules = ("question, now", RULES) if followed else ("question", f"It is {now}.\n{RULES}")
            with dspy.context(lm=model, adapter=dspy.XMLAdapter()):
                predict = dspy.Predict(dspy.Signature(f"{fields} -> answer", rules))
                predict(question=question, **{"now": now} if followed else {})

        return ask

    follow(program, "last input field", 'CacheConfig(prefix="stable")', turns=1, conversations=8)
