"""No thread of otelctx's may import anything: see `otelctx.instrumentation.preload`."""

import gzip
import json

import brotli
import pytest
from backports import zstd

from tests.support.live import Canned, finish, report, start
from tests.support.receivers import Collector, Inbox

# It uses urllib3 and, like an application, has imported little else.
APPLICATION = """
import os, sys, threading, json

class Witness:
    def find_spec(self, name, *_):
        if threading.current_thread() is not threading.main_thread():
            print("imported", name, "on", threading.current_thread().name)

sys.meta_path.insert(0, Witness())
import otelctx, urllib3

async def on_alert(alert):
    print(alert.state)
    raise KeyError

otelctx.instrument(on_alert=on_alert, excerpts=True, strict=False)
os.environ.update(json.loads(sys.argv[1]))  # as `load_dotenv()` would

def post(url, model, system):
    body = {"model": model, "max_tokens": 9, "system": system, "messages": [{"role": "user", "content": "é"}]}
    urllib3.request("POST", url, json=body | {"cache_control": {"type": "ephemeral"}}, decode_content=False)

for clock in ("2026-03-01 09:41", "2026-03-01 09:42"):
    post(os.environ["URL"] + "/v1/messages", "claude-sonnet-4-5", f"It is {clock}. " + "Follow the manual. " * 900)
for path, model in [("messages", "claude-opus-4-6"), ("chat/completions", "gpt-5"), ("messages", "no-such-model")]:
    post(os.environ["CANNED"] + "/v1/" + path, model, "Be brief.")
for _ in range(3):
    try:
        with otelctx.compaction():
            raise KeyError
    except KeyError:
        pass
otelctx.flush()
print("sqlalchemy" in sys.modules)
"""


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_only_the_applications_thread_imports(simulator, server, tmp_path, protocol):
    body = json.dumps({"usage": {"input_tokens": 9, "prompt_tokens": 9, "output_tokens": 1}}).encode()
    server.replies = [
        Canned([compress(body)], {"content-type": "application/json", "content-encoding": name})
        for name, compress in {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress}.items()
    ]
    (script := tmp_path / "app.py").write_text(APPLICATION)
    with Collector(protocol) as collector, Inbox() as inbox:
        late = collector.variables | {"OTELCTX_WEBHOOK": inbox.url.replace("127.0.0.1", "localhost")}
        out, errors = finish(start(script, simulator.url, json.dumps(late), CANNED=server.url))
    assert out.split("\n") == ["firing", "False", ""]
    # Every part did run.
    assert all(part in errors for part in ("system_changed", "raised KeyError"))
    assert (len(inbox.posts), len(collector.spans("otelctx.call"))) == (1, 5)
    assert [call["prompt_tokens"] for call in report()["calls"]][2:] == [9, 9, 9]
