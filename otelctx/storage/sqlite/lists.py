"""Passing a list of any length as one SQL parameter."""

from collections.abc import Iterable

from msgspec import json

AMONG = "IN (SELECT value FROM json_each(?))"


def listed(values: Iterable[int | str]) -> tuple[str]:
    return (json.encode(list(values)).decode(),)
