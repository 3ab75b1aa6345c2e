"""Real processes: how they end, how they fork, and conversations that pass between them."""

import json

import cloudpickle
import pytest

import otelctx
from tests.support.live import MANUAL, Canned, eventually, finish, report, start, write_script

ENDINGS = {
    "return": "ask('a')",
    "os._exit": "ask('a'); os._exit(0)",
    "a thread that outlives the main one": """
import threading
threading.Thread(target=lambda: threading.main_thread().join() or ask('a')).start()
""",
    "a signal raised again, as by uvicorn": """
import signal
signal.signal(signal.SIGTERM, lambda *_: __import__('posix')._exit(0))
ask('a'); signal.raise_signal(signal.SIGTERM)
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


@pytest.mark.parametrize(
    "run",
    [
        "joblib.Parallel(2)(joblib.delayed(agent)(task) for task in tasks)",
        "joblib.Parallel(2)(joblib.delayed(Agent().run)(task) for task in tasks)",
        "joblib.Parallel(2, backend='multiprocessing')(joblib.delayed(agent)(task) for task in tasks)",
        "list(ProcessPoolExecutor(1, multiprocessing.get_context('spawn')).map(agent, tasks))",
        "subprocess.run([sys.executable, '-c', UNPICKLE], input=cloudpickle.dumps(lambda: [*map(agent, tasks)]))",
    ],
    ids=["joblib", "joblib with a class", "joblib's pool", "executor", "cloudpickle"],
)
def test_an_agent_pickled_to_another_process_keeps_its_name_and_settings(simulator, tmp_path, run):
    code = f"""
        UNPICKLE = "import pickle, sys; pickle.load(sys.stdin.buffer)()"

        @otelctx.observe(agent="triage")
        def agent(task):
            ask(task)

        @otelctx.observe(agent="triage")
        class Agent:
            def run(self, task):
                ask(task)

        if __name__ == "__main__":
            import cloudpickle, joblib, multiprocessing, subprocess
            from concurrent.futures import ProcessPoolExecutor
            otelctx.instrument(db=os.environ.pop("OTELCTX_DB"), on_alert=lambda alert: None)
            tasks = "abcd"
            {run}
    """
    finish(start(write_script(tmp_path, code), simulator.url))
    assert [call["agent"] for call in report()["calls"]] == ["triage"] * 4


def test_a_pickle_does_not_hold_the_webhook():
    otelctx.instrument(webhook="http://127.0.0.1/url-canary", store=False)
    assert b"canary" not in cloudpickle.dumps(otelctx.observe(lambda: None))


def test_a_pools_job_waits_for_the_store_only_once_it_is_done(simulator, tmp_path):
    code = """
        import multiprocessing, sqlite3

        def job(_):
            ask("a")
            otelctx.flush()
            lock = sqlite3.connect(os.environ["OTELCTX_DB"], isolation_level=None)
            lock.execute("BEGIN IMMEDIATE")
            ask("b")  # were this to wait for the store, the store would give up on it
            lock.close()

        otelctx.instrument()
        from otelctx.instrumentation import worker
        worker.BACKLOG_SECONDS = 3600
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(job, [1])
    """
    finish(start(write_script(tmp_path, code), simulator.url))
    assert len(report()["calls"]) == 2


def test_a_child_inherits_no_lock_that_the_worker_holds(simulator, tmp_path):
    code = """
        import threading
        from otelctx.export.notify import Notifier
        from otelctx.instrumentation import worker

        lock, holding, forking = threading.Lock(), threading.Event(), threading.Event()

        def write(*_):
            with lock:
                holding.set()
                forking.wait()

        Notifier.write, worker.PAUSE_SECONDS = write, 3600
        otelctx.instrument()
        os.register_at_fork(before=forking.set)
        ask("a")
        holding.wait()
        if not os.fork():
            os._exit(lock.locked())
        print(os.wait()[1])
    """
    assert finish(start(write_script(tmp_path, code), simulator.url))[0] == "0\n"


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
    assert (out, errors.count("not being stored")) == ("ok False\n" * 3, 1)


def test_a_stuck_worker_does_not_hang_the_exit(simulator, tmp_path):
    code = """
        import threading
        from otelctx.export.notify import Notifier
        from otelctx.instrumentation import worker
        Notifier.write = lambda *_: threading.Event().wait()
        worker.BACKLOG_SECONDS = worker.CLOSE_SECONDS = 0.2
        otelctx.instrument()
        ask("a")
    """
    assert finish(start(write_script(tmp_path, code), simulator.url))[1].count("the last 1 call(s) are lost") == 1


def test_an_agent_that_made_no_visible_call_is_mentioned_at_exit(tmp_path):
    _, errors = finish(start(write_script(tmp_path, "otelctx.observe(print)()"), ""))
    assert errors.count("no model call was seen") == 1
    assert list(tmp_path.glob("*.db")) == []
