"""Real processes: how they end, how they fork, and conversations that pass between them."""

import json
import socket
import subprocess
import sys

import httpx2
import pytest

from tests.support.live import MANUAL, Canned, eventually, finish, report, start, write_script

ENDINGS = {
    "return": "ask('a')",
    "os._exit": "ask('a'); os._exit(0)",
    "a thread that outlives the main one": """
import threading
threading.Thread(target=lambda: threading.main_thread().join() or ask('a')).start()
""",
    "an exit handler": "import atexit; atexit.register(ask, 'a')",
}


@pytest.mark.parametrize("code", ENDINGS.values(), ids=ENDINGS)
def test_the_last_call_is_stored_at_exit(simulator, tmp_path, code):
    assert finish(start(write_script(tmp_path, f"otelctx.instrument()\n{code}"), simulator.url)) == ("", "")
    assert len(report()["calls"]) == 1


def test_a_stream_still_open_at_exit_is_stored(server, tmp_path):
    usage = {"input_tokens": 7, "output_tokens": 1}
    server.replies = [Canned.sse({"type": "message_start", "message": {"id": "m", "usage": usage}}, then="stall")]
    code = """
        client = otelctx.observe(httpx2.Client(verify=False))
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        request = client.build_request("POST", os.environ["URL"] + "/v1/messages", json=body)
        next(chunks := client.send(request, stream=True).iter_raw())
        raise KeyError
    """
    finish(start(write_script(tmp_path, code), server.url), status=1)
    assert [call["prompt_tokens"] for call in report()["calls"]] == [7]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_loses_and_doubles_nothing(simulator, tmp_path, method):
    code = """
        import multiprocessing

        @otelctx.observe
        def agent(task):
            return ask(task)["id"]

        if __name__ == "__main__":
            processes = multiprocessing.get_context(sys.argv[1])
            agent("before")
            child = processes.Process(target=agent, args=["child"])
            child.start()
            with processes.Pool(1) as pool:  # which ends by killing its workers
                pool.map(agent, "ab")
            child.join()
            agent("after")
    """
    finish(start(write_script(tmp_path, code), simulator.url, method))
    assert len({call["response_id"] for call in report()["calls"]}) == len(simulator.requests) == 5


def test_gunicorns_preforked_workers(simulator, tmp_path):
    code = """
        otelctx.instrument()
        ask("warm up")

        @otelctx.observe
        def app(environ, start_response):
            start_response("200 OK", [])
            return [ask(environ["PATH_INFO"])["id"].encode()]
    """
    write_script(tmp_path, code)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 2 --bind fd://{listener.fileno()} --env URL={simulator.url} app:app".split()
        gunicorn = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options],
            cwd=tmp_path,
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
        )
        try:
            with httpx2.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60) as client:
                ids = {client.get(f"/{n}").text for n in range(6)}
        finally:
            gunicorn.terminate()
            finish(gunicorn)
    stored = [call["response_id"] for call in report()["calls"]]
    assert (len(stored), len(ids & set(stored))) == (7, 6)


def test_one_process_for_each_call_is_one_conversation(simulator, tmp_path):
    script = write_script(tmp_path, "otelctx.instrument(); ask(*sys.argv[2:], system=sys.argv[1])")
    history = ["Where is my order?"]
    for system in (MANUAL, MANUAL, f"It is 09:41. {MANUAL}"):
        _, errors = finish(start(script, simulator.url, system, *history))
        history += ["ok", f"And then, {len(history)}?"]
    calls = report()["calls"]
    assert len({call["conversation"] for call in calls}) == 1
    assert [call["break"] and call["break"]["cause"] for call in calls] == [None, None, "system_changed"]
    assert calls[2]["break"]["lost_tokens"] == calls[1]["cache_read_tokens"] + calls[1]["cache_write_tokens"]
    assert "app.py:" in errors


def test_a_conversation_moves_to_another_live_process_and_back(simulator, tmp_path):
    code = """
        import json
        otelctx.instrument()
        for line in sys.stdin:
            system, *history = json.loads(line)
            ask(*history, system=system)
    """
    workers = [start(write_script(tmp_path, code, f"{name}.py"), simulator.url) for name in "ab"]
    history = ["Where is my order?"]
    for turn, system in enumerate([MANUAL, MANUAL, MANUAL, f"It is 09:41. {MANUAL}"]):
        print(json.dumps([system, *history]), file=workers[turn % 2].stdin, flush=True)
        eventually(lambda turn=turn: len(report()["calls"]) > turn)
        history += ["ok", f"And then, {turn}? " * 50]
    for worker in workers:
        finish(worker)
    calls = report()["calls"]
    assert len({call["conversation"] for call in calls}) == 1
    assert [call["break"] and call["break"]["cause"] for call in calls] == [None, None, None, "system_changed"]
    assert calls[3]["break"]["lost_tokens"] == calls[2]["cache_read_tokens"] + calls[2]["cache_write_tokens"]


def test_a_full_disk_does_not_harm_the_agent(simulator, tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        sys.dont_write_bytecode = True
        otelctx.instrument(strict=False)
        for task in "abc":
            print(ask(task)["content"][0]["text"], otelctx.flush())
    """
    out, errors = finish(start(write_script(tmp_path, code), simulator.url))
    assert (out, errors.count("not being stored")) == ("ok True\n" * 3, 1)


def test_a_stuck_worker_does_not_hang_the_exit(simulator, tmp_path):
    code = """
        import threading
        from otelctx.storage.sqlite.sink import SqliteSink
        from otelctx.instrumentation import worker
        SqliteSink.write = lambda *_: threading.Event().wait()
        worker.STALL_SECONDS = 0.2
        otelctx.instrument()
        ask("a")
    """
    assert finish(start(write_script(tmp_path, code), simulator.url))[1].count("gave up") == 1


def test_an_agent_that_made_no_visible_call_is_mentioned_at_exit(tmp_path):
    _, errors = finish(start(write_script(tmp_path, "otelctx.observe(print)()"), ""))
    assert errors.count("no model call was seen") == 1
    assert list(tmp_path.glob("*.db")) == []
