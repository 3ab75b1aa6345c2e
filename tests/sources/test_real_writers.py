"""Files that the real vcrpy, OpenLLMetry, Pydantic AI and LiteLLM write, while they call the simulator.

Each has the same conversation of four calls. The second is streamed, and before the third a clock in the system prompt
moves on.
"""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from otelctx.simulator import Simulator
from otelctx.storage import Store
from tests.sources.found import bills, data, found_in, imported, waste
from tests.support.commands import otelctx
from tests.support.live import MANUAL, MODEL
from tests.support.needs import ROOT

KEY = "zqcanary-key"
MARKED = {"type": "ephemeral"}
TOOL = {"name": "find", "description": "Find an order.", "input_schema": {"type": "object"}}


def turns():
    """Each call's system prompt, its new question, and whether it is streamed."""
    for number, clock in enumerate(["09:41", "09:41", "09:42", "09:42"]):
        yield f"It is {clock}. {MANUAL}", f"Question {number}: where is my order?", number == 1


def with_sdk(url):
    import anthropic

    client, messages = anthropic.Anthropic(base_url=url, api_key=KEY), []
    for system, question, streamed in turns():
        messages.append({"role": "user", "content": question})
        request = {"model": MODEL, "max_tokens": 99, "system": system, "tools": [TOOL], "messages": messages}
        if streamed:
            with client.messages.stream(**request, cache_control=MARKED) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request, cache_control=MARKED)
        messages.append({"role": "assistant", "content": reply.content[0].text})


def with_pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    Agent.instrument_all()
    model = AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url, api_key=KEY))
    agent, history = Agent(model, name="orders", model_settings={"anthropic_cache": True, "max_tokens": 99}), []
    agent.tool_plain(lambda: "shipped", name="find")
    agent.instructions(lambda run: run.deps)
    for system, question, streamed in turns():
        result = (agent.run_stream_sync if streamed else agent.run_sync)(question, message_history=history, deps=system)
        if streamed:
            result.get_output()
        history = result.all_messages()


def with_litellm(url):
    import litellm
    from litellm.integrations.custom_logger import CustomLogger

    class Logger(CustomLogger):
        def log_success_event(self, kwargs, response_obj, start_time, end_time):
            with Path("litellm.jsonl").open("a") as file:
                print(json.dumps(kwargs["standard_logging_object"], default=str), file=file)
            logged.release()

    litellm.callbacks, logged, history = [Logger()], threading.Semaphore(0), []
    for system, question, streamed in turns():
        asked = {"role": "user", "content": [{"type": "text", "text": question, "cache_control": MARKED}]}
        messages = [{"role": "system", "content": system}, *history, asked]
        reply = litellm.completion(f"anthropic/{MODEL}", messages, api_base=url, api_key=KEY, stream=streamed)
        reply = litellm.stream_chunk_builder(list(reply)) if streamed else reply
        history += [
            {"role": "user", "content": [{"type": "text", "text": question}]},
            {"role": "assistant", "content": reply.choices[0].message.content},
        ]
        logged.acquire()


def play():
    """Runs in a process of its own, because each library patches something. Returns the provider's bills by file."""
    import vcr
    from google.protobuf.json_format import MessageToDict
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    class Billing(Simulator):
        def handle(self, path, body, headers=None):
            response = super().handle(path, body, headers)
            usage = response.data["usage"]
            prompt = sum(usage[f"{part}input_tokens"] for part in ("", "cache_read_", "cache_creation_"))
            self.bills.append([prompt, usage["cache_read_input_tokens"]])
            return response

    def talk(name, converse):
        with Billing(default=lambda request: f"Answer {len(request.body['messages'])}: it has shipped.") as simulator:
            simulator.bills = billed[name] = []
            converse(simulator.url)

    def traced(name, converse):
        exporter.clear()
        talk(name, converse)
        spans = exporter.get_finished_spans()
        Path(f"{name}.pb").write_bytes(encode_spans(spans).SerializeToString())
        Path(f"{name}.jsonl").write_text("".join(f"{json.dumps(MessageToDict(encode_spans([it])))}\n" for it in spans))

    billed = {}
    for form in "yaml", "json":
        with vcr.use_cassette(f"cassette.{form}", serializer=form, record_mode="all"):
            talk("cassette", with_sdk)
    talk("litellm", with_litellm)

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    traced("sdk", with_sdk)
    traced("pydantic-ai", with_pydantic_ai)
    AnthropicInstrumentor().instrument()
    traced("openllmetry", with_sdk)
    return billed


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    quiet = dict.fromkeys(["LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"], "True")
    environment = {"HOME": str(folder), "PYTHONPATH": str(ROOT), "PATH": os.defpath, **quiet}
    printed = subprocess.check_output([sys.executable, __file__], cwd=folder, env=environment, timeout=300)
    return folder, json.loads(printed.splitlines()[-1])


WITH_CONTENT = [
    *("cassette.yaml", "cassette.json", "litellm.jsonl"),
    *("pydantic-ai.pb", "pydantic-ai.jsonl", "openllmetry.pb", "openllmetry.jsonl"),
]


@pytest.mark.parametrize("name", WITH_CONTENT)
def test_each_call_counts_once_and_the_clock_is_found(name, written):
    folder, billed = written
    found = found_in(folder / name)
    assert [[prompt, read] for prompt, read, _ in bills(found)] == billed[Path(name).stem]
    assert (waste(found), found["damaged"]) == ({2: "system_changed"}, 0)
    assert "clock" in found["problems"][0]["detail"] or "timestamp" in found["problems"][0]["detail"]


def test_spans_without_content_give_the_bill(written):
    folder, billed = written
    found = found_in(folder / "sdk.pb")
    assert [[prompt, read] for prompt, read, _ in bills(found)] == billed["sdk"]
    assert set(waste(found).values()) <= {"unknown"}
    assert not found["verdict"]["clear"]


@pytest.mark.parametrize("name", ["pydantic-ai", "openllmetry"])
def test_a_calls_two_spans_count_once_though_they_arrive_apart(name, written, tmp_path):
    folder, billed = written
    lines, store = (folder / f"{name}.jsonl").read_bytes().splitlines(keepends=True), Store(None)
    assert len(lines) >= 2 * len(billed[name])
    for end in range(1, len(lines) + 1):
        (path := tmp_path / "spans.jsonl").write_bytes(b"".join(lines[:end]))
        imported(store, path)
    found = data(store)
    found["calls"].sort(key=lambda call: call["time"])  # a stream's span may end after the next call's
    assert [[prompt, read] for prompt, read, _ in bills(found)] == billed[name]
    assert waste(found) == {2: "system_changed"}


def test_a_cassette_is_a_gate_and_its_key_is_neither_kept_nor_printed(written, tmp_path):
    path = written[0] / "cassette.yaml"
    assert KEY in path.read_text()
    runs = [otelctx("report", path, "--fail-on", "any", "--excerpts", "--json", status=1), otelctx("import", path)]
    assert KEY not in repr([runs, [file.read_bytes() for file in tmp_path.glob("otelctx.db*")]])


if __name__ == "__main__":
    print(f"\n{json.dumps(play())}")
