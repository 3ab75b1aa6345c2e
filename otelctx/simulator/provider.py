"""The simulated provider without HTTP: a request goes in, a response comes out."""

import json
import random
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

from otelctx.simulator import chat, messages, openai_rules, responses
from otelctx.simulator.cache import Cache, Turn
from otelctx.simulator.script import Answer, Failure, Json, Reply, Request, Response, ToolCall

# By the end of the path: what answers it, and how it words an error.
ENDPOINTS = {
    "/messages": (messages.create, messages.error),
    "/messages/count_tokens": (messages.count_tokens, messages.error),
    "/chat/completions": (chat.create, openai_rules.error),
    "/responses": (responses.create, openai_rules.error),
    "/responses/compact": (responses.compact, openai_rules.error),
}


class ScriptError(Exception):
    """A scripted function raised, or an answer is of no known kind."""


class Provider:
    """One account's cache. It gives the scripted answers in order, and `default` once they run out.

    `latency` is the time until a response begins, before which its writes cannot be read. `window` overrides every
    model's own. Without `strips_billing` it stands for a host that leaves Claude Code's billing block in the prompt.
    A `seed` makes the ids repeatable.
    """

    def __init__(
        self,
        *answers: Answer,
        default: Answer = "ok",
        clock: Callable[[], float] = time.time,
        latency: float = 0.0,
        window: int | None = None,
        strips_billing: bool = True,
        seed: int | None = None,
    ) -> None:
        self.default = default
        self.latency = latency
        self.window = window
        self.requests: list[Request] = []
        self._answers = deque(answers)
        self._clock = clock
        self._strips_billing = strips_billing
        self._random = random.Random(seed)
        self._cache = Cache()
        self._held: dict[str, tuple[float, Json]] = {}

    def script(self, *answers: Answer) -> None:
        """Queue answers, one for each model call."""
        self._answers.extend(answers)

    def evict(self) -> None:
        """Lose every cache entry, as a real provider sometimes does."""
        self._cache.clear()

    def handle(self, path: str, body: bytes, headers: Mapping[str, str] | None = None) -> Response:
        path = path.partition("?")[0]
        endpoint = next((found for ending, found in ENDPOINTS.items() if path.endswith(ending)), None)
        if endpoint is None:
            return Response.plain(messages.error(Failure(404, "The simulated provider has no such endpoint.")), 404)
        answer, error = endpoint
        try:
            names = {name.lower(): value for name, value in (headers or {}).items()}
            return answer(self._turn(Request(path, json.loads(body), names, self._clock())))
        except Failure as failure:
            response = Response.plain(error(failure), failure.status)
            return replace(response, headers=response.headers | {"retry-after-ms": "1"})
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as fault:
            return Response.plain(error(Failure(400, f"The request is malformed: {fault!r}")), 400)

    def _turn(self, request: Request) -> Turn:
        self.requests.append(request)
        return Turn(
            request,
            self._cache,
            self._held,
            ask=lambda: self._reply(request),
            begins=lambda: self._clock() + self.latency,
            new_id=lambda prefix: prefix + self._random.randbytes(12).hex(),
            window=self.window,
            strips_billing=self._strips_billing,
        )

    def _reply(self, request: Request) -> Reply:
        try:
            answer = self._answers.popleft()
        except IndexError:
            answer = self.default
        try:
            while callable(answer):
                answer = answer(request)
        except Failure:
            raise
        except Exception as fault:
            raise ScriptError(f"A scripted function raised {fault!r}") from fault
        match answer:
            case str():
                return Reply(answer)
            case ToolCall():
                return Reply(tool_calls=[answer])
            case Reply():
                return answer
            case Failure():
                raise replace(answer)
        raise ScriptError(f"An answer is a str, ToolCall, Reply, Failure or function, not {type(answer).__name__}.")
