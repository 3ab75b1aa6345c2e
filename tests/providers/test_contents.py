"""A result is the same result whatever each agent wraps around it, and a failure is known by its words."""

import json

import pytest

from otelctx.providers.contents import content_digest, reports_failure
from otelctx.providers.hashing import Hasher

OUTPUT = "The schema has no such table.\n" * 40
WRAPPERS = {
    "Codex": "Chunk ID: a{n}f\nWall time: 0.{n} seconds\nProcess exited with code 2\nOutput:\n{output}",
    "Claude Code": "Exit code 2\n{output}\n\n<system-reminder>\n{n} tokens left\n</system-reminder>",
    "Gemini CLI": "Output: {output}\nExit Code: 2\nProcess Group PGID: {n}",
}


@pytest.mark.parametrize("spelt", [str, json.dumps])
@pytest.mark.parametrize("agent", WRAPPERS)
def test_only_the_output_tells_two_runs_of_a_failing_command_apart(agent, spelt):
    runs = (OUTPUT, 412), (OUTPUT, 977), (OUTPUT.replace("table", "index", 1), 412)
    results = [spelt(WRAPPERS[agent].format(output=output, n=n)).encode() for output, n in runs]
    first, again, other = (content_digest(Hasher(b"key"), "tool_result", result) for result in results)
    assert first == again != other
    assert reports_failure(results[0])


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        (b"make[1]: *** [deploy] Error 2", True),
        (b"npm ERR! missing script", True),
        (b"bash: deploy: command not found", True),
        (b"Output: done\nExit Code: 0", False),
        (b'{"error": null}', False),
        (b"def check():\n    raise ValueError: no", False),
    ],
)
def test_a_failure_is_known_by_its_words(result, failed):
    assert reports_failure(result) is failed
