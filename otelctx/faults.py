"""otelctx's own faults, which never reach the application unless it asks for them."""

import logging
import traceback
from collections.abc import Callable

log = logging.getLogger("otelctx")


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
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._said: set[str] = set()
        self._first: BaseException | None = None

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("otelctx: %s", message)

    def add(self, error: BaseException, message: str | None = None) -> None:
        """Without `message` it logs the type and the place only: an exception's text can quote a prompt."""
        if self._strict and self._first is None:
            self._first = error
        places = [f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)]
        self.say_once(
            message
            or f"an internal fault ({type(error).__name__} at {places[-1]}). Your calls are not affected, but some "
            "findings may be missing. With OTELCTX_STRICT=1, otelctx.flush() raises it."
        )

    def raise_if_strict(self) -> None:
        error, self._first = self._first, None
        if error:
            raise error
