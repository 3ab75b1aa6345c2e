"""Import, on the application's thread, all that otelctx's own threads would otherwise import on first use.

A module is in `sys.modules` before its import has finished. Libraries that look there, as the OpenAI SDK does for
httpx2, fail on a module that another thread is halfway through. A child forked at that moment can never import it.

The code that those threads run imports its own needs at the top of each module. Here are the ones hidden from it.
"""

from contextlib import suppress
from functools import cache
from importlib import import_module

# Those that are not installed are not needed.
_IMPORTED_ON_FIRST_USE = (
    "encodings.idna",  # by the first connection to a host name
    "brotli",
    "brotlicffi",
    "compression.zstd",
    "backports.zstd",
)


@cache
def preload() -> None:
    for name in _IMPORTED_ON_FIRST_USE:
        with suppress(ImportError):
            import_module(name)
