"""Real servers, task queues and green threads, each in processes of its own."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest

from tests.support.commands import otelctx
from tests.support.live import MANUAL, MODEL, PATIENCE, finish, report, start, write_script
from tests.support.needs import program


@contextmanager
def gunicorn(folder, simulator, options, launcher=()):
    """Serves `app.py` with two workers, and gives a client for it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options += f" --workers 2 --bind fd://{listener.fileno()} --timeout 300 --no-control-socket app:app"
        server = subprocess.Popen(
            [*launcher, sys.executable, "-m", "gunicorn", *options.split()],
            cwd=folder,
            env=os.environ | {"URL": simulator.url},
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx2.Client(base_url=url, timeout=2 * PATIENCE, headers={"connection": "close"}) as client:
                yield client
        finally:
            server.terminate()
            errors = finish(server)[1]
    assert "otelctx/" not in errors  # no traceback of ours


WSGI = """
    {setup}

    def app(environ, start_response):
        start_response("200 OK", [])
        return [ask(environ["PATH_INFO"])["id"].encode()]
"""


@pytest.mark.parametrize(
    ("options", "setup"),
    [
        ("--preload", "otelctx.instrument(); ask('warm up')"),
        ("--preload -k gevent", "otelctx.instrument(); ask('warm up')"),
        ("-k gevent", "otelctx.instrument()"),
        ("-k gevent", ""),
    ],
    ids=["preforked", "gevent after otelctx", "gevent before otelctx", "gevent under opentelemetry-instrument"],
)
def test_gunicorn(simulator, tmp_path, monkeypatch, options, setup):
    monkeypatch.setenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "anthropic,openai")
    for signal in ("TRACES", "METRICS", "LOGS"):
        monkeypatch.setenv(f"OTEL_{signal}_EXPORTER", "none")
    write_script(tmp_path, WSGI.format(setup=setup))
    launcher = [] if setup else [program("opentelemetry-instrument")]
    with gunicorn(tmp_path, simulator, options, launcher) as client, ThreadPoolExecutor(3) as pool:
        ids = set(pool.map(lambda n: client.get(f"/{n}").raise_for_status().text, range(9)))
    stored = [call["response_id"] for call in report()["calls"]]
    assert (len(stored), len(ids & set(stored))) == (len(simulator.requests), 9)


PATCHES = {
    "gevent": "from gevent import monkey, spawn; monkey.patch_all()",
    "eventlet": "from eventlet import monkey_patch, spawn; monkey_patch()",
}
ORDERS = {
    "before otelctx": "{patch}; otelctx.instrument(**settings)",
    "after otelctx": "otelctx.instrument(**settings); {patch}",
    "after a call": "otelctx.instrument(**settings); ask('early'); otelctx.flush(); {patch}",
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("patch", PATCHES.values(), ids=PATCHES)
def test_green_threads(simulator, tmp_path, patch, order):
    code = f"""
        import contextlib, threading, time
        alerts = []
        settings = dict(on_alert=alerts.append)
        {order.format(patch=patch)}
        for thread in [spawn(otelctx.observe(ask), task) for task in "abc"]:
            thread.get() if hasattr(thread, "get") else thread.wait()
        if not os.fork():  # the worker's green thread comes along, with its queue
            ask("child")
            os._exit(0)
        os.wait()
        for _ in range(3):
            with contextlib.suppress(KeyError), otelctx.compaction():
                raise KeyError
        while not alerts:
            time.sleep(0.01)
        print(otelctx.flush())
        ask("last")
    """
    out, errors = finish(start(write_script(tmp_path, code), simulator.url))
    assert (out, errors.count("alert firing"), "otelctx/" in errors) == ("True\n", 1, False)
    assert len(report()["calls"]) == len(simulator.requests)


def test_no_call_in_a_celery_worker_waits_for_the_store(simulator, tmp_path):
    code = """
        import threading, celery
        from otelctx.export.notify import Notifier
        from otelctx.instrumentation import worker

        answered = threading.Event()
        Notifier.write, worker.BACKLOG_SECONDS = lambda *_: answered.wait(), 3600  # nothing is stored until then
        app = celery.Celery(broker="memory://")

        @app.task(name="agent")
        @otelctx.observe
        def agent():
            ask("a"), ask("b")
            answered.set()
            os.kill(os.getppid(), 15)  # a warm shutdown

        agent.delay()
        app.worker_main(["--quiet", "worker", "--pool=prefork", "--concurrency=1"])
    """
    finish(start(write_script(tmp_path, code), simulator.url, C_FORCE_ROOT="1"))
    assert [call["agent"] for call in report()["calls"]] == ["agent"] * 2


LANGGRAPH = f"""
import os
import otelctx
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import SystemMessage
from langgraph.graph import START, MessagesState, StateGraph

model = ChatAnthropic(model={MODEL!r}, base_url=os.environ["URL"], api_key="key")

async def think(state):
    text = f"It is 09:4{{len(state['messages'])}}. " + {MANUAL!r}
    system = SystemMessage([{{"type": "text", "text": text, "cache_control": {{"type": "ephemeral"}}}}])
    return {{"messages": await model.ainvoke([system, *state["messages"]])}}

graph = StateGraph(MessagesState).add_node(think).add_edge(START, "think").compile()
app = FastAPI()

@app.post("/chat")
@otelctx.observe(agent="support")
async def chat(messages: list[dict]):
    async def reply():
        async for chunk, _ in graph.astream({{"messages": messages}}, stream_mode="messages"):
            yield chunk.text

    return StreamingResponse(reply())
"""


def test_the_report_names_a_fault_in_a_langgraph_agent_in_fastapi_under_gunicorn(simulator, tmp_path):
    (tmp_path / "app.py").write_text(LANGGRAPH)
    history = []
    with gunicorn(tmp_path, simulator, "--preload -k uvicorn.workers.UvicornWorker") as client:
        for turn in range(4):
            history.append({"role": "user", "content": f"Where is order {turn}?"})
            history.append({"role": "assistant", "content": client.post("/chat", json=history).raise_for_status().text})
    assert [call["agent"] for call in report()["calls"]] == ["support"] * 4
    line = next(number for number, text in enumerate(LANGGRAPH.split("\n"), 1) if "model.ainvoke" in text)
    text = otelctx("report").stdout
    assert all(part in text for part in ("system_changed", "support", f"app.py:{line}")), text
