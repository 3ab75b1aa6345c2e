"""Containers that every JSON format may come in."""

import gzip
import json
import subprocess

import pytest

from otelctx.settings import Settings
from otelctx.sources import BadInput, analyse
from otelctx.storage import Store
from tests.sources.test_import import CANARY, SAMPLES, contents, imported, recording, whole
from tests.support.commands import OTELCTX, otelctx


def array(lines):
    return b"\xef\xbb\xbf\r\n[\r\n" + b",\r\n".join(lines.splitlines()) + b"\r\n]\r\n"


CONTAINERS = {"a.jsonl.gz": gzip.compress, "a.json": array, "a.json.gz": lambda lines: gzip.compress(array(lines))}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("kind", SAMPLES)
def test_gzip_and_arrays_read_the_same_as_lines_even_as_they_grow(tmp_path, kind, name):
    (plain := tmp_path / "plain").write_bytes(SAMPLES[kind])
    (folder := tmp_path / "logs").mkdir()
    lines, store = SAMPLES[kind].splitlines(keepends=True), Store(None)
    for end in len(lines) // 2, len(lines):
        (folder / name).write_bytes(CONTAINERS[name](b"".join(lines[:end])))
        assert imported(store, folder).calls
    assert contents(store) == whole(plain)
    assert imported(store, folder).unchanged == 1


def test_a_long_gzipped_pipe_is_read_whole():
    lines = recording(*"ab" * 20)
    packed = gzip.compress(b"".join(lines), compresslevel=0)
    found = json.loads(subprocess.check_output([*OTELCTX, "report", "/dev/stdin", "--json"], input=packed))
    assert (len(packed) > 2**19, len(found["calls"]), found["damaged_lines"]) == (True, 40, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"type": "click", "sessionId": "s1"}\n' * 3, "no line holds a model call"),
        (b'{"url": "https://example.com/login", "request": {"a": 1}}\n', "no line holds a model call"),
        (gzip.compress(SAMPLES["recording"])[:-30], "gzip data is damaged or cut short"),
        (array(SAMPLES["recording"])[:-30], "not valid JSON"),
        (b'[{"url": "u", "request": ' + b"[" * 10**5 + b"]" * 10**5 + b"}]", "nested too deeply"),
        (gzip.compress(b"[{}" + b" " * 10**6 + b"]"), "one document of over 800,000 bytes"),
        (gzip.compress(b"\n" * 10**6), "empty"),
    ],
    ids=["other events", "other traffic", "cut gzip", "cut array", "deep", "large", "blank"],
)
def test_a_file_in_which_nothing_is_understood_is_refused(tmp_path, content, cause):
    (path := tmp_path / "input").write_bytes(content)
    with pytest.raises(BadInput, match=f"input: .*{cause}"):
        analyse([path], Settings(max_body_bytes=100_000), Store(None))


@pytest.mark.parametrize("command", [["report", "--fail-on", "any"], ["import"]])
def test_a_folder_with_no_model_call_passes_no_gate(tmp_path, command):
    (tmp_path / "events.jsonl").write_text('{"type": "click", "sessionId": "s1"}\n')
    (tmp_path / "package.json").write_text('{\n"name": "shop"\n}\n')
    said = otelctx(*command, tmp_path, status=2).stderr
    assert ("no model calls" in said, said.count("\n")) == (True, 1)


@pytest.mark.parametrize("command", ["report", "import"])
def test_changed_text_is_shown_only_on_request(tmp_path, command):
    (path := tmp_path / "calls.jsonl").write_bytes(b"".join(recording(f"{CANARY} 1", f"{CANARY} 2")))
    for options in [], ["--excerpts"]:
        store = {"OTELCTX_DB": str(tmp_path / f"{len(options)}.db")}
        said = otelctx(command, path, *options, **store).stdout + otelctx("report", "--json", **store).stdout
        assert ("system_changed" in said, CANARY in said) == (True, bool(options))
