import pytest

from otelctx.analysis.lineage.differences import describe
from otelctx.providers.edits import text_edit


def span(before, after, show_text=False):
    return text_edit((1, 2), before, after, show_text)


@pytest.mark.parametrize(
    ("before", "after", "looks"),
    [
        ("2026-03-04T10:00:59Z", "2026-03-04T10:01:07Z", "a timestamp"),
        ("2026-03-04 23:59:59.123456", "2026-03-05 00:00:01.654321", "a timestamp"),
        ("Wednesday, March 04, 2026 at 09:15 AM", "Wednesday, March 04, 2026 at 09:16 AM", "a timestamp"),
        ("1772618459.25", "1772618461.5", "a timestamp"),
        ("2026-03-04", "2026-03-05", "a date"),
        ("March 4", "March 5", "a date"),
        ("9f1c2b7e-0a4d-4e55-b1c2-7d3e9a6f8b10", "03aa77c1-5be2-4c0f-9d68-e41f0c2b9a35", "an id"),
        ("req_8Hk2LmQ9", "req_Zp04TxWc", "an id"),
        ("turn 9", "turn 10", "a counter"),
        ("a b", "a  b", "whitespace"),
        ("be brief", "be thorough and polite", None),
        ("be brief", "give 3 reasons for every answer, then stop", None),
    ],
)
def test_what_a_change_looks_like(before, after, looks):
    assert span(f"You help. Now: {before}. Be kind.", f"You help. Now: {after}. Be kind.").looks == looks


def test_a_clock_at_both_ends_is_still_a_clock():
    middle = "Follow the handbook. " * 200
    assert span(f"At 10:00:01. {middle} 10:00:01", f"At 10:00:09. {middle} 10:00:09").looks == "a timestamp"


def test_the_description_quotes_nothing_and_the_excerpt_is_short():
    found = span("x" * 500 + "secret" + "y" * 500, "x" * 500 + "hidden" + "y" * 500, show_text=True)
    assert describe(None, found) == "Characters 500-506 changed."
    assert found.excerpt == tuple("x" * 40 + word + "y" * 40 for word in ("secret", "hidden"))


def test_by_default_there_is_no_excerpt():
    assert span("Card 4111-1111, ann@example.com, 1", "Card 4111-1111, ann@example.com, 2").excerpt is None
