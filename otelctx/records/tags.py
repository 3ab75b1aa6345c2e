"""The user's own labels on a call, such as its tenant. They are stored as given, so there are limits."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

Tags = dict[str, str]  # An empty value stands for no tag: it takes an outer one off, and as a filter means "untagged".

MOST_TAGS = 16  # on one call
LONGEST_KEY, LONGEST_VALUE = 64, 256  # characters
LIMITS = f"a call keeps {MOST_TAGS} tags, with keys of up to {LONGEST_KEY} characters and values of {LONGEST_VALUE}"


def as_text(value: object) -> str:
    """A value that is too long stays so, but takes little memory."""
    return "" if value is None else str(value)[: LONGEST_VALUE + 1]


def picked(keys: Iterable[str], *sources: Mapping[str, object]) -> Tags:
    """From baggage or a span's attributes. The first source that has a key wins."""
    return {key: as_text(it[key]) for it in reversed(sources) for key in keys if it.get(key) is not None}


def limited(tags: Tags) -> tuple[Tags, int]:
    """Those that are kept, the earliest first, and how many are not. A long one is not cut, or two could become one."""
    given = [(_storable(key), _storable(value)) for key, value in tags.items() if value]
    fit = [(k, v) for k, v in given if 0 < len(k) <= LONGEST_KEY and "=" not in k and len(v) <= LONGEST_VALUE]
    return dict(fit[:MOST_TAGS]), len(given) - len(fit[:MOST_TAGS])


def pair(text: str) -> tuple[str, str]:
    """From "tenant=acme". Raises `ValueError`."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError("A tag is written KEY=VALUE, such as tenant=acme.")
    return _storable(key), _storable(value)


def parsed(text: str) -> Tags:
    """From "tenant=acme,team=a%2Cb", as OpenTelemetry writes attributes in a variable. Raises `ValueError`."""
    pairs = (pair(each) for each in text.split(",") if each.strip())
    return {unquote(key.strip()): unquote(value.strip()) for key, value in pairs}


def written(tags: Tags) -> str:
    """The reverse of `parsed`."""

    def escaped(text: str) -> str:
        return re.sub(r"[,%]|\A\s|\s\Z", lambda found: quote(found[0]), text)

    return ",".join(f"{escaped(key)}={escaped(value)}" for key, value in tags.items())


def _storable(text: str) -> str:
    """No encoder takes a lone surrogate, and SQLite ends a text at a null character."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
