"""The formats that otelctx reads. The first to recognise a file reads it."""

from otelctx.sources import cassette, claude_code, codex, gemini_cli, har, litellm, opencode, otlp, recording

SOURCES = [
    recording.SOURCE,
    codex.SOURCE,
    gemini_cli.SOURCE,
    opencode.SOURCE,
    claude_code.SOURCE,
    har.SOURCE,
    cassette.SOURCE,
    litellm.SOURCE,
    otlp.SOURCE,
]
BY_ID = {source.id: source for source in SOURCES}
READS = f"otelctx reads {', '.join(f'{source.name}s' for source in SOURCES[:-1])} and {SOURCES[-1].name}s."
