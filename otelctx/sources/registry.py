"""The formats that otelctx reads. The first to recognise a file reads it."""

from otelctx.sources import cassette, claude_code, har, litellm, otlp, recording

SOURCES = [
    recording.SOURCE,
    claude_code.SOURCE,
    har.SOURCE,
    cassette.SOURCE,
    litellm.SOURCE,
    otlp.SOURCE,
]
