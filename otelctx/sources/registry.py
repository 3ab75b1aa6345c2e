"""The formats that otelctx reads. The first to recognise a file reads it."""

from otelctx.sources import claude_code, recording

SOURCES = [
    recording.SOURCE,
    claude_code.SOURCE,
]
