"""Where the hash key comes from, and what else is keyed or left out."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import json as msgspec_json
from rich.pretty import pretty_repr

from otelctx.providers.keys import hash_key
from otelctx.providers.reader import Reader
from otelctx.records.exchange import Exchange, Origin
from otelctx.settings import Settings, SettingsError, load
from otelctx.sources import analyse
from otelctx.storage import Store, queries
from otelctx.testing import simulate
from tests.support.transcripts import Session

ARN = "arn:aws:bedrock:us-east-1:210987654321:application-inference-profile/a1b2c3"


@pytest.fixture
def key_file(scratch_home):
    shutil.rmtree(scratch_home / ".config")
    return scratch_home / ".config" / "otelctx" / "hash_key"


def test_a_machine_makes_one_key_that_only_its_user_can_read(key_file):
    with ThreadPoolExecutor(8) as pool:
        (key,) = set(pool.map(hash_key, [Settings()] * 8))
    assert list(key_file.parent.iterdir()) == [key_file] and key_file.stat().st_mode & 0o777 == 0o600
    assert hash_key(Settings(hash_key=key_file.read_text())) == key
    key_file.write_bytes(b"\xef\xbb\xbf" + key_file.read_bytes().strip() + b"\r\n")
    assert hash_key(Settings()) == key
    key_file.unlink()
    assert hash_key(Settings()) != key


def test_the_setting_wins_over_the_token_and_neither_needs_a_file(key_file):
    assert hash_key(Settings(hash_key="a", token="b")) == hash_key(Settings(hash_key="a"))
    assert hash_key(Settings(token="a\n")) == hash_key(Settings(token="a")) != hash_key(Settings(token="b"))
    assert not key_file.exists()


def test_a_blank_secret_is_none():
    assert hash_key(Settings(hash_key=" ", token="\n")) == hash_key(Settings())


def test_with_nowhere_to_keep_one_the_process_has_its_own(key_file):
    key_file.parents[1].write_text("not a folder")
    assert hash_key(Settings()) == hash_key(Settings())


def test_a_simulation_needs_no_key_file(key_file):
    import httpx2

    with simulate() as simulation:
        body = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
        httpx2.post(f"{simulation.url}/v1/messages", json=body)
        assert simulation.calls[0].call.key_id
    assert not key_file.parent.exists()


def test_settings_never_show_a_secret():
    settings = load(
        hash_key="canary", token="canary", db="clickhouse://a:canary@b", webhook="http://a/canary", window=9
    )
    for shown in repr(settings), str(settings), pretty_repr(settings):
        assert "canary" not in shown and "window=9" in shown
    with pytest.raises(SettingsError) as error:
        load(hash_key=["canary"])
    assert "canary" not in str(error.value)


def read(settings=None, model="claude-sonnet-4-6", url="https://api.anthropic.com/v1/messages", **fields):
    body = {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
    response = {"id": "msg_1", "content": [], "usage": {"input_tokens": 1000, "output_tokens": 0}}
    exchange = Exchange(url, json.dumps(body).encode(), json.dumps(response).encode(), 200, **fields)
    return Reader(settings or Settings()).read(exchange)


@pytest.mark.parametrize(
    "model", [ARN, ARN.replace(":", "%3A"), ARN.replace("aws:", "aws-us-gov:"), "arn:aws:sagemaker::210987654321:shop"]
)
def test_an_arn_loses_its_account_and_keeps_the_users_prices(model):
    call = read(load(models={model: {"input": 2.0, "output": 1.0}}), model)
    assert b"210987654321" not in msgspec_json.encode(call)
    assert call.cost_usd == pytest.approx(0.002)


def test_an_arn_in_an_agents_log_loses_its_account(tmp_path):
    session = Session()
    session.user()
    session.reply()
    path = session.save(tmp_path / "session.jsonl")
    path.write_text(path.read_text().replace("claude-sonnet-4-5-20250929", ARN))
    analyse([path], Settings(), store := Store(None))
    with store.reading() as db:
        assert [call.model for call in queries.calls(db)] == [ARN.replace("210987654321", "")]


def test_a_workspace_and_a_cassettes_hash_are_keyed():
    given = {"response_headers": {"anthropic-workspace-id": "wrkspc_canary"}, "origin": Origin(isolation=7)}
    one, again, other = (read(Settings(hash_key=key), **given) for key in "aab")
    assert one == again and "canary" not in one.route
    assert one.route != other.route and one.origin.isolation not in (7, other.origin.isolation)
