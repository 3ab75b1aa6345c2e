"""Which URLs are model calls. Capture asks on the caller's thread, so this imports nothing heavy."""

import re
from functools import lru_cache

# Each group is named after a dialect.
_ENDPOINTS = re.compile(
    r"(?P<anthropic>/v1/messages|/publishers/anthropic/models/(?!count-tokens)[^/]+(?::|%3A)(?:streamR|r)awPredict)/?$"
    r"|(?P<chat>/chat/completions|/publishers/mistralai/models/[^/]+(?::|%3A)(?:streamR|r)awPredict)/?$"
    r"|(?P<cohere>/v2/chat)$"
    r"|(?P<responses>/(?:v\d+|openai|codex|serving-endpoints)/responses(?:/compact)?|^https?://[^/]+/responses(?:/compact)?)/?$"
    r"|(?P<converse>/model/.+/converse(?:-stream)?)$"
    r"|(?P<invoke>/model/(?!.*(?:embed|rerank|image|canvas|stability)).+/invoke(?:-with-response-stream)?)$"
    r"|(?P<gemini>(?::|%3A)(?:streamG|g)enerateContent)$"
    r"|(?P<interactions>/v1(?:(?:alpha|beta)\d*)?(?:/projects/[^/]+/locations/[^/]+)?/interactions)$"
)
# Where a batch of model calls is submitted. Other APIs have a `/batches` too, so there the body must show it.
_BATCHES = re.compile(
    r"(?:/messages/batches|(?::|%3A)batchGenerateContent|/batchPredictionJobs|/model-invocation-job|/v1/batch/jobs"
    r"|(?P<any>/batches))/?$"
)
_BATCH_OF_CALLS = re.compile(rb'"endpoint"\s*:\s*"[^"]*(?:completions|responses)"')
_MODEL = re.compile(r"/(?:model|models|deployments)/(.+?)(?:(?::|%3A)[a-zA-Z]+|/(?:converse|invoke|chat/)[\w-]*)$")


@lru_cache(maxsize=256)
def dialect_of(url: str) -> str | None:
    found = _ENDPOINTS.search(url)
    return found.lastgroup if found else None


def is_model_call(url: str) -> bool:
    return dialect_of(url) is not None


def is_watched(url: str) -> bool:
    """Whether a POST there is a model call, or may be a batch of them."""
    return is_model_call(url) or bool(_BATCHES.search(url))


def is_batch(url: str, body: bytes) -> bool:
    found = _BATCHES.search(url)
    return bool(found and (not found["any"] or _BATCH_OF_CALLS.search(body)))


def model_in(url: str) -> str | None:
    """The model, for the APIs that name it in the path. Still percent-encoded."""
    found = _MODEL.search(url)
    return found[1] if found else None
