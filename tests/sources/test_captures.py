"""HAR files, cassettes and LiteLLM's logs, in the forms that test_real_writers.py does not bring about."""

import base64
import gzip
import json
from email.utils import format_datetime

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otelctx.sources import BadInput
from otelctx.storage import Store
from tests.sources.chat import KEYS_MOVE, URL, chat
from tests.sources.found import bills, data, found_in, imported, waste
from tests.support.commands import otelctx
from tests.support.mutations import mutated

KEY = "zqcanary"
KEYED_URL = URL.replace("//", f"//{KEY}:{KEY}@") + f"?key={KEY}"
SECRETS = dict.fromkeys(["X-Api-Key", "Authorization", "Cookie", "Set-Cookie"], KEY)
HEADERS = SECRETS | {"Content-Encoding": "gzip"}  # recorders keep this one, even on a body that they have decoded


def b64(content):
    return base64.b64encode(content).decode()


def answer(call):
    return json.dumps(call.response.data).encode()


def har(calls, content=lambda body: {"text": body.decode()}):
    headers = [{"name": name, "value": value} for name, value in HEADERS.items()]
    entries = [
        {
            "startedDateTime": call.date.isoformat(),
            "time": 500,
            "request": {"url": KEYED_URL, "headers": headers, "postData": {"text": json.dumps(call.request)}},
            "response": {"status": 200, "headers": headers, "content": content(answer(call))},
        }
        for call in calls
    ]
    return {"log": {"entries": [*entries, {"request": {"method": "GET", "url": "https://example.com/"}}]}}


def cassette(
    calls, sent=lambda body: {"body": body.decode()}, received=lambda body: {"body": {"string": body.decode()}}
):
    headers = {name: [value] for name, value in HEADERS.items()}
    interactions = [
        {
            "request": {"uri": KEYED_URL, "headers": headers, **sent(json.dumps(call.request).encode())},
            "response": {
                "status": {"code": 200},
                "headers": headers | {"Date": [format_datetime(call.date)]},
                **received(answer(call)),
            },
        }
        for call in calls
    ]
    return {"interactions": interactions, "version": 1}


def parsed_body(body):
    return {"parsed_body": json.loads(body)}


def spend_log(calls, cut=lambda text: text):
    def row(call):
        prompt, read, output = call.usage
        written = call.response.data["usage"]["cache_creation_input_tokens"]
        details = {"cached_tokens": read, "cache_creation_tokens": written}
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "prompt_tokens_details": details}
        request = call.request | {"system": cut(call.request["system"]), "api_key": KEY, "extra_headers": SECRETS}
        return {
            "request_id": call.response.data["id"],
            "call_type": "anthropic_messages",
            "spend": 0.01,
            "model": f"anthropic/{call.request['model']}",
            "custom_llm_provider": "anthropic",
            "api_key": KEY,
            "api_base": KEYED_URL,
            "startTime": call.date.strftime("%Y-%m-%d %H:%M:%S"),
            "proxy_server_request": json.dumps(request),
            "metadata": json.dumps({"usage_object": usage, "user_api_key": KEY}),
        }

    return [row(call) for call in calls]


def polly(body):
    packed = gzip.compress(body)
    return {"encoding": "base64", "text": json.dumps([b64(packed[:20]), b64(packed[20:])])}


FORMS = {
    "har": lambda calls: json.dumps(har(calls), indent=2),
    "har in base64": lambda calls: json.dumps(har(calls, lambda body: {"encoding": "base64", "text": b64(body)})),
    "har of gzipped chunks": lambda calls: json.dumps(har(calls, polly)),
    "cassette": lambda calls: yaml.dump(cassette(calls)),
    "cassette of gzip": lambda calls: yaml.dump(cassette(calls, received=lambda it: {"content": gzip.compress(it)})),
    "cassette of parsed bodies": lambda calls: yaml.dump(cassette(calls, parsed_body, parsed_body)),
    "spend log": lambda calls: json.dumps(spend_log(calls), indent=2),
}


@pytest.fixture
def save(tmp_path):
    def save(text, name="input"):
        (path := tmp_path / name).write_text(text)
        return path

    return save


@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
def test_the_cause_is_found_and_no_key_is_kept(write, save, tmp_path):
    calls, store = chat(), Store(tmp_path / "kept.db")
    assert imported(store, save("\ufeff" + write(calls).replace("\n", "\r\n"))).damaged == 0
    found = data(store)
    assert (bills(found), waste(found, "where")) == ([call.usage for call in calls], {2: "system"})
    assert KEY not in repr([found, [path.read_bytes() for path in tmp_path.glob("kept.db*")]])


@pytest.mark.parametrize("form", ["har", "cassette", "spend log"])
def test_its_times_show_expiry(form, save):
    assert waste(found_in(save(FORMS[form](chat([{}, {}], pause=400))))) == {1: "ttl_expired"}


@pytest.mark.parametrize(("form", "cause"), [("cassette", "tools_changed"), ("cassette of parsed bodies", "unknown")])
def test_key_order_is_blamed_only_where_it_was_kept(form, cause, save):
    assert waste(found_in(save(FORMS[form](chat(KEYS_MOVE))))) == {2: cause}


def test_cassettes_are_not_compared_with_each_other(save, tmp_path):
    for number, call in enumerate(chat()[1:]):
        save(FORMS["cassette"]([call]), f"test_{number}.yaml")
    save("services: {}\n", "compose.yaml")
    found = json.loads(otelctx("report", tmp_path, "--json").stdout)
    assert (len({call["agent"] for call in found["calls"]}), found["problems"]) == (2, [])


def test_a_prompt_that_litellm_cut_gives_the_bill_and_no_cause(save):
    calls = chat()
    rows = spend_log(calls, lambda text: f"{text[:700]}... (litellm_truncated skipped 9000 chars) ...")
    found = found_in(save(json.dumps(rows)))
    assert bills(found) == [call.usage for call in calls]
    assert set(waste(found).values()) <= {"unknown"} and not found["verdict"]["clear"]


def test_an_answer_from_litellms_own_cache_is_no_call(save):
    first, second, _ = spend_log(chat())
    assert len(found_in(save(json.dumps([first, second | {"cache_hit": "True"}])))["calls"]) == 1


def test_a_damaged_entry_is_skipped_and_named_without_its_key(save):
    archive = har(chat())
    archive["log"]["entries"][1]["response"]["status"] = KEY
    del archive["log"]["entries"][2]["request"]["postData"]
    done = otelctx("report", save(json.dumps(archive)))
    assert "line 2 (" in done.stderr and "line 3 (the request's body was not saved)" in done.stderr
    assert KEY not in done.stdout + done.stderr


ALIASES = "".join(f"- &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9))
REFUSED = {
    "aliases": (f"interactions:\n- &a0 x\n{ALIASES}", "counting its aliases"),
    "long aliases": (f"interactions:\n- &a {'x' * 5_000}\n" + "- *a\n" * 100, "counting its aliases"),
    "own alias": ("interactions:\n- &a [*a]\n", "a value that holds it"),
    "deep YAML": (f"interactions:\n{'- ' * 40_000}x\n", "over 200 deep"),
    "large YAML": (f"interactions:\n- {'x' * 200_000}\n", "longer than 100,000 bytes"),
    "bad YAML": (f"interactions:\n- key: '{KEY}\n", "not valid YAML at line 3$"),
    "no interactions": ("interactions: []\nversion: 1\n", "no line holds a model call"),
    "deep HAR": ('{"log": {"entries": [' + "[" * 10**5 + "]" * 10**5 + "]}}", "nested too deeply"),
    "large HAR": ('{"log": {"entries": []}' + " " * 10**6 + "}", "one document of over 800,000 bytes"),
    "other traffic": (json.dumps(har([])), "no line holds a model call"),
    "embeddings": ('{"call_type": "embedding", "startTime": 1, "spend": 0}\n', "no line holds a model call"),
    "no spans": ('{"resourceSpans": []}\n', "no line holds a model call"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_file_past_a_limit_or_with_no_call_is_refused(text, cause, save):
    with pytest.raises(BadInput, match=cause):
        found_in(save(text), max_body_bytes=100_000)


def test_a_python_tag_runs_nothing(save, tmp_path):
    path = save(f"interactions:\n- !!python/object/apply:os.mkdir ['{tmp_path}/made']\n")
    otelctx("report", path, "--fail-on", "any", status=2)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("write", [har, cassette, spend_log])
@settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_spoilt_file_is_read_or_refused_and_no_key_is_shown(write, data, tmp_path, caplog):
    (path := tmp_path / "input").write_bytes(data.draw(mutated(write(chat([{"system": "Be brief."}] * 2)))))
    try:
        shown = found_in(path)
    except BadInput as error:
        shown = error
    assert KEY not in f"{shown} {caplog.text}"
