"""`observe`, `conversation` and `compaction` say who made a call, and change nothing about the code they wrap."""

import asyncio
import contextlib
import functools
import gc
import inspect
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anthropic
import httpx2
import pytest
import wrapt
from opentelemetry.sdk.trace import TracerProvider

import otelctx
from tests.support.live import request

HTTP = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200)))


def call():
    HTTP.post("http://localhost/v1/messages", json={})


def origins(captured, field):
    return [getattr(item.origin, field) for item in captured]


def here(offset=0):
    return f"test_scope.py:{sys._getframe(1).f_lineno + offset}"


def test_a_function_names_its_calls_and_each_invocation_is_a_run(captured):
    @otelctx.observe(agent="researcher")
    def research():
        call()

    @otelctx.observe
    def triage(task: str, retries=2):
        """Sort it."""
        call()
        research()
        call()
        return task

    assert (triage("a"), triage(task="b"), call()) == ("a", "b", None)
    assert origins(captured, "agent") == ["triage", "researcher", "triage"] * 2 + ["default"]
    runs = origins(captured, "run")
    assert [runs.index(run) for run in runs] == [0, 1, 0, 3, 4, 3, 6]
    assert (triage.__doc__, str(inspect.signature(triage))) == ("Sort it.", "(task: str, retries=2)")


def test_an_observed_function_can_be_pickled(monkeypatch):
    monkeypatch.setitem(globals(), "call", otelctx.observe(call))
    assert pickle.loads(pickle.dumps(call)) is call


@dataclass(frozen=True)
class Frozen(Exception):
    pass


@pytest.mark.parametrize("error", [Frozen(), StopIteration(), KeyboardInterrupt()], ids=repr)
def test_exceptions_pass_unchanged(captured, error):
    @otelctx.observe
    def agent():
        with otelctx.conversation("c"), otelctx.compaction():
            raise error

    try:
        agent()
    except BaseException as raised:
        assert raised is error
    call()
    assert (captured[0].failed, captured[1].origin.agent, captured[1].origin.conversation) == (True, "default", None)


def test_a_generator_keeps_its_scope_to_itself(captured):
    @otelctx.observe
    def agent():
        with otelctx.conversation("inside"):
            try:
                call()
                yield (yield "first")
            except KeyError:
                call()
                yield "caught"
            finally:
                call()
        return "done"

    steps = agent()
    assert inspect.isgeneratorfunction(agent)
    assert (next(steps), call(), steps.send("sent"), steps.throw(KeyError())) == ("first", None, "sent", "caught")
    with ThreadPoolExecutor() as pool:
        assert pool.submit(next, steps).exception().value == "done"
    assert origins(captured, "conversation") == ["inside", None, "inside", "inside"]
    captured.clear()
    steps = agent()
    next(steps)
    steps.close()
    call()
    assert origins(captured, "agent") == ["agent", "agent", "default"]


def test_an_async_generator_does_too_and_is_closed_once(captured, caplog):
    @otelctx.observe
    async def agent():
        try:
            call()
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            call()

    async def main():
        assert [await anext(steps), call(), await steps.asend("sent")] == ["first", None, "sent"]
        assert await steps.athrow(KeyError()) == "caught"
        assert [step async for step in agent()] == ["first", None]

    steps = agent()  # left for the event loop to close
    asyncio.run(main())
    assert inspect.isasyncgenfunction(agent)
    assert origins(captured, "agent") == ["agent", "default", "agent", "agent", "agent"]
    assert caplog.text == ""


def test_an_abandoned_block_does_not_disturb_the_code_that_collects_it(captured):
    @otelctx.observe
    async def abandoned():
        await asyncio.sleep(0)

    pending = [abandoned()]
    threading.Thread(target=pending[0].send, args=(None,)).start()
    while not inspect.getcoroutinestate(pending[0]).endswith("SUSPENDED"):
        pass
    with otelctx.conversation("mine"):
        pending.pop().close()
        gc.collect()
        call()
    assert origins(captured, "conversation") == ["mine"]


def test_async_functions_their_tasks_and_their_threads(captured):
    async def step():
        await asyncio.sleep(0)
        call()

    @otelctx.observe
    async def agent(name):
        with otelctx.conversation(name):
            await asyncio.gather(step(), asyncio.to_thread(call))
            await asyncio.get_running_loop().run_in_executor(None, call)

    async def main():
        await asyncio.gather(agent(1), agent(2), otelctx.observe(lambda: step(), agent="hidden")())

    asyncio.run(main())
    assert inspect.iscoroutinefunction(agent)
    pairs = sorted(zip(origins(captured, "agent"), origins(captured, "conversation"), strict=True))
    assert pairs == [("agent", "1")] * 3 + [("agent", "2")] * 3 + [("hidden", None)]
    assert len(set(origins(captured, "run"))) == 3


def test_outside_a_function_each_task_is_a_run(captured):
    async def twice():
        call()
        call()

    for _ in range(3):
        asyncio.run(twice())
    runs = origins(captured, "run")
    assert [runs.index(run) for run in runs] == [0, 0, 2, 2, 4, 4]


def test_threads_and_pool_jobs_belong_to_whoever_started_them(captured):
    def agent():
        with otelctx.conversation("c"):
            thread = threading.Thread(target=call)
            thread.start()
        thread.join()
        pool.submit(call).result()

    with ThreadPoolExecutor(1) as pool:
        otelctx.observe(agent, agent="a")()
        otelctx.observe(agent, agent="b")()
        pool.submit(call).result()
    assert origins(captured, "agent") == ["a", "a", "b", "b", "default"]
    assert origins(captured, "conversation") == ["c", None, "c", None, None]


def test_a_thread_that_outlives_the_function_is_not_guessed_at(captured):
    later = threading.Event()
    thread = threading.Thread(target=lambda: later.wait() and call())
    otelctx.observe(thread.start, agent="starter")()
    later.set()
    thread.join()
    assert origins(captured, "agent") == ["default"]


def test_a_class(captured):
    class Base:
        def run(self):
            call()
            self._helper()

        def _helper(self):
            call()

    @otelctx.observe
    class Triage(Base):
        def __call__(self):
            super().run()

        @classmethod
        def make(cls):
            call()

        @staticmethod
        def lone():
            call()

        @otelctx.observe(agent="own")
        @classmethod
        def named(cls):
            call()

    class Sibling(Base):
        pass

    Billing = otelctx.observe(agent="billing")(type("Billing", (Triage,), {}))
    Triage().run(), Triage()(), Triage.make(), Triage().lone(), Triage.named(), Sibling().run(), Billing().run()
    assert origins(captured, "agent") == ["Triage"] * 6 + ["own", "default", "default", "billing", "billing"]
    captured.clear()
    one, another = Triage(), Triage()
    one.run(), another.run(), one()
    runs = origins(captured, "run")
    assert [runs.index(run) for run in runs] == [0, 0, 2, 2, 0, 0]


def test_a_generator_that_a_function_returns_keeps_its_name_and_its_state(captured):
    def steps():
        while True:
            call()
            yield

    async def async_steps():
        call()
        yield "last"

    async def read(chunks):
        return [chunk async for chunk in chunks]

    shared = steps()
    agent = otelctx.observe(lambda it: it, agent="lazy")
    assert inspect.isgenerator(agent(shared))
    next(agent(shared)), agent(shared).send(1), next(shared)  # dropping what came back has not closed it
    assert asyncio.run(read(agent(async_steps()))) == ["last"]
    assert origins(captured, "agent") == ["lazy", "lazy", "default", "lazy"]


def test_a_named_object_names_its_tasks_and_no_other_objects(captured):
    class Planner:
        async def plan(self):
            await asyncio.gather(asyncio.to_thread(call))

    named, other = otelctx.observe(Planner(), agent="planner"), Planner()
    asyncio.run(named.plan()), asyncio.run(other.plan())
    assert (origins(captured, "agent"), vars(named), type(named)) == (["planner", "default"], {}, Planner)


def test_a_named_objects_context_manager_names_its_block_and_still_decorates(captured):
    class Planner:
        @contextlib.contextmanager
        def session(self):
            with contextlib.suppress(KeyError):
                yield "opened"

    planner = otelctx.observe(Planner(), agent="planner")
    with planner.session() as value:
        call()
        raise KeyError
    planner.session()(call)()
    assert (value, origins(captured, "agent")) == ("opened", ["planner", "default"])


def test_a_named_instance_of_an_observed_class_keeps_its_own_name(captured):
    Triage = otelctx.observe(type("Triage", (), {"run": lambda _: call(), "__module__": __name__}))
    named = otelctx.observe(Triage(), agent="billing")
    named.run(), Triage().run()
    assert origins(captured, "agent") == ["billing", "Triage"]


@pytest.mark.parametrize("observed", ["class", "object"])
def test_a_method_that_another_instrumentation_has_patched(captured, observed):
    class Planner:
        async def plan(self):
            await asyncio.to_thread(call)

    planner, receivers = Planner(), []
    wrapt.wrap_function_wrapper(Planner, "plan", lambda plan, self, *_: receivers.append(self) or plan())
    otelctx.observe(Planner if observed == "class" else planner, agent="planner")
    asyncio.run(planner.plan())
    assert (receivers, origins(captured, "agent")) == ([planner], ["planner"])


def test_a_partial_and_a_name_in_the_wrong_place(captured):
    otelctx.observe(functools.partial(call))()
    assert origins(captured, "agent") == ["call"]
    with pytest.raises(TypeError, match="agent='triage'"):
        otelctx.observe("triage")


def test_a_client_names_its_calls_and_its_copies(captured, claude):
    assert otelctx.observe(claude, agent="support") is claude
    otelctx.observe(lambda: claude.messages.create(**request()), agent="outer")()
    claude.with_options(timeout=9).messages.create(**request())
    other = otelctx.observe(claude.with_options(timeout=9), agent="sales")
    for client in (other, claude, claude.with_options(timeout=9)):
        client.messages.create(**request())
    assert origins(captured, "agent") == ["support", "support", "sales", "support", "default"]


def test_the_call_site_is_the_users_line_or_else_the_observed_function(captured, simulator):
    lines = [here(2)]

    @otelctx.observe
    async def agent():
        async with anthropic.AsyncAnthropic(base_url=simulator.url, api_key="key") as client:
            unawaited = asyncio.create_task(client.messages.create(**request()))
            while not unawaited.done():
                await asyncio.sleep(0.001)
            await asyncio.gather(asyncio.wait_for(client.messages.create(**request()), 600))
            await asyncio.wait([asyncio.create_task(client.messages.create(**request()))])
            await client.messages.create(**request())
            lines.extend([here(-3), here(-2), here(-1)])

    asyncio.run(agent())
    assert [site.rpartition("/")[2] for site in origins(captured, "call_site")] == lines


def test_the_span_is_the_callers_and_not_the_sdks(captured, simulator):
    provider = TracerProvider()
    client = anthropic.Anthropic(base_url=simulator.url, api_key="key", open_telemetry={"tracer_provider": provider})
    with provider.get_tracer("app").start_as_current_span("task") as span:
        client.messages.create(**request())
        call()
    client.messages.create(**request())
    assert "traceparent" in simulator.requests[1].headers  # the SDK did have a span
    ids = span.get_span_context()
    assert origins(captured, "span") == [(ids.trace_id, ids.span_id, ids.trace_flags)] * 2 + [None]


@pytest.mark.parametrize("wrap", [otelctx.observe, lambda function: function], ids=["observed", "bare"])
def test_a_compaction_marks_its_calls_and_leaves_one_note_in_the_same_run(captured, wrap):
    @otelctx.observe
    def summarise():
        with otelctx.compaction():
            call()

    @wrap
    def agent():
        call()
        with otelctx.compaction(trigger="auto"):
            summarise()
        call()

    agent()
    note = captured[2]
    assert (note.failed, note.trigger, note.origin.agent) == (False, "auto", captured[0].origin.agent)
    assert note.duration > captured[1].duration
    assert origins(captured, "compacting") == [False, True, True, False]
    assert len(set(origins(captured, "run"))) == 1


def test_a_compaction_between_observed_steps_belongs_to_the_last_one(captured):
    otelctx.observe(call, agent="step")()
    with otelctx.compaction():
        call()
    with otelctx.conversation("another"), otelctx.compaction():
        pass
    assert origins(captured, "agent") == ["step"] * 3 + ["default"]
    assert [run == captured[0].origin.run for run in origins(captured, "run")] == [True, True, True, False]
