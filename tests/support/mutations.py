"""A Hypothesis strategy that spoils a good JSON line."""

import copy
import json

from hypothesis import strategies as st

TEXT = st.text(st.characters(), max_size=8) | st.sampled_from(["\ud83d", "0001-01-01T00:00:00+23:00", "9999-12-31"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


def _slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


@st.composite
def mutated(draw, record):
    """One field anywhere replaced or removed, or the bytes cut or overwritten."""
    record = copy.deepcopy(record)
    how = draw(st.sampled_from(["replace", "replace", "replace", "remove", "cut", "overwrite"]))
    owner, key = draw(st.sampled_from(list(_slots(record))))
    if how == "replace":
        owner[key] = draw(VALUES)
    elif how == "remove":
        del owner[key]
    line = json.dumps(record).encode()
    at = draw(st.integers(0, len(line)))
    return {"cut": line[:at], "overwrite": line[:at] + b"\xff" + line[at + 1 :]}.get(how, line)
