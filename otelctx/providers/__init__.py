"""Stage 2: wire formats to `Call`. A provider is one dialect, plus its rows in `rules`."""


class Unreadable(ValueError):
    """A request that is no model call in any known dialect. The message never quotes it."""
