"""Calls that otelctx cannot see into are said to have gone unseen."""

import sys
import urllib.request

import anthropic
import boto3
import httpx2
import openai
import pytest
from google import genai

import otelctx
from tests.support import commands
from tests.support.live import Canned, finish, request, start, write_script
from tests.support.serving import Serving

BATCH = """
ask("Hello")
body = {"requests": [{"custom_id": str(n), "params": {}} for n in range(50)]}
httpx2.post(os.environ["URL"] + "/v1/messages/batches", json=body, verify=False)
"""


def claude(url):
    requests = [{"custom_id": "a", "params": request()}]
    anthropic.Anthropic(base_url=url, api_key="key").messages.batches.create(requests=requests)


def gpt(url, endpoint="/v1/responses"):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="key")
    client.batches.create(completion_window="24h", endpoint=endpoint, input_file_id="file")


def gemini(url):
    with genai.Client(api_key="key", http_options={"base_url": url}) as client:
        client.batches.create(model="gemini-2.5-pro", src="files/one")


def bedrock(url):
    keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret", "region_name": "us-east-1"}
    boto3.client("bedrock", endpoint_url=url, **keys).create_model_invocation_job(
        jobName="job",
        roleArn="arn:aws:iam::000000000000:role/role",
        modelId="model",
        inputDataConfig={"s3InputDataConfig": {"s3Uri": "s3://in"}},
        outputDataConfig={"s3OutputDataConfig": {"s3Uri": "s3://out"}},
    )


@pytest.mark.parametrize("submit", [claude, gpt, gemini, bedrock])
def test_a_batch_is_counted_and_said_once(server, found, caplog, submit):
    for _ in range(2):
        submit(server.url)
    assert otelctx.flush()
    assert (found.counts, found.calls, caplog.text.count("a batch was submitted")) == ({"batched": 2}, [], 1)


def test_what_is_no_batch_of_model_calls_is_not(server, found):
    gpt(server.url, "/v1/embeddings")
    httpx2.post(f"{server.url}/v2/batches", json={"shipments": []}, verify=False)
    server.replies = [Canned.json({}, 400)]
    with pytest.raises(anthropic.BadRequestError):
        claude(server.url)
    otelctx.flush()
    assert (found.counts, found.calls) == ({}, [])


def test_urllib_is_said_to_go_unseen(server, found, caplog):
    for path in "/v1/messages", "/other":
        assert urllib.request.urlopen(server.url + path, b"{}").read() == b"{}"
    otelctx.flush()
    assert (found.counts, caplog.text.count("with urllib are not observed")) == ({"bypassed": 1}, 1)


@pytest.mark.parametrize("way", ["here", "server", "proxy"])
def test_the_report_says_that_a_batch_went_unseen(server, tmp_path, way):
    script = write_script(tmp_path, "otelctx.instrument()" + BATCH)
    if way == "server":
        with Serving() as serving:
            finish(start(script, server.url, OTELCTX_SERVER=serving.url))
            serving.stop()
    elif way == "proxy":
        write_script(tmp_path, 'os.environ["URL"] = os.environ["ANTHROPIC_BASE_URL"]' + BATCH)
        commands.otelctx("run", "--", sys.executable, script, ANTHROPIC_BASE_URL=server.url)
    else:
        finish(start(script, server.url))
    assert "1 batch went unseen" in commands.otelctx("report").stdout
