from otelctx_dashboard.palette import LOOKS, PART_COLOURS, look, title

from otelctx.analysis.causes import CAUSES
from otelctx.analysis.window.composition import PARTS


def test_every_cause_has_a_colour_of_its_own():
    assert set(LOOKS) == set(CAUSES)
    assert len({one.colour for one in LOOKS.values()}) == len(CAUSES)


def test_every_part_has_a_colour_of_its_own():
    assert set(PART_COLOURS) == set(PARTS)
    assert len(set(PART_COLOURS.values())) == len(PARTS)


def test_a_cause_from_a_newer_otelctx_is_still_drawn():
    assert (look("new_cause"), title("new_cause")) == (LOOKS["unknown"], "Cache break")
