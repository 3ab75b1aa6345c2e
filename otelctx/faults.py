"""otelctx's own faults, which never reach the application unless it asks for them."""

import logging
import traceback
from collections.abc import Callable

# It has no handler, not even a null one, so Python prints its warnings when the application configures no logging.
log = logging.getLogger("otelctx")


def describe(error: BaseException) -> str:
    """The type and the place only: an exception's text can quote a prompt or a secret."""
    places = [f" at {frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)]
    return type(error).__name__ + "".join(places[-1:])


class Guard:
    """Swallows an exception and hands it to `report`. Any number of threads can share one."""

    def __init__(self, report: Callable[[BaseException], None], catching: type[BaseException] = Exception) -> None:
        self._report = report
        self._catching = catching

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, self._catching):
            return False
        self._report(error)
        return True


class Faults:
    """Logs each kind of fault once. With `strict`, it keeps the first for `flush` to raise."""

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._said: set[str] = set()
        self._first: BaseException | None = None

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("otelctx: %s", message)

    def add(self, error: BaseException, message: str | None = None) -> None:
        if self._strict and self._first is None:
            self._first = error
        self.say_once(
            message
            or f"an internal fault ({describe(error)}). Your calls are not affected, but some "
            "findings may be missing. With OTELCTX_STRICT=1, otelctx.flush() raises it."
        )

    def raise_if_strict(self) -> None:
        error, self._first = self._first, None
        if error:
            raise error
