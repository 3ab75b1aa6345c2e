"""New calls change the figures, and nothing that the reader has opened, scrolled or chosen."""

import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from otelctx.records.call import Usage
from tests.support.browser import serving, store
from tests.support.results import START, alert, broke, result


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    with serving(folder) as served:
        yield SimpleNamespace(url=served.url, add=lambda *results: store(folder, results))


def chat(name, numbers, **fields):
    return [result(f"{name}-{n}", START + n, agent=name, conversation=name, **fields) for n in numbers]


def test_a_conversation_keeps_its_zoom_call_focus_and_scrolling(tab, live):
    live.add(*chat("long", range(40)))
    tab.page.set_viewport_size({"width": 500, "height": 600})
    tab.open(live.url, "conversations", id="long")
    tab.drag(0.25, 0.75)
    left, right = zoom = tab.zoom()
    assert 9 < left < 12 < 29 < right < 32
    link, rows = tab.page.get_by_role("link", name="Call 33"), tab.section("Calls").locator(".rows")
    link.focus()
    rows.evaluate("rows => rows.scrollTo(20, 0)")
    place = link.bounding_box()

    live.add(
        *chat("long", [40], cache_break=broke(agent="long")), alert(agent="long", conversation="long", expires=4e9)
    )
    tab.shows(".pager", "of 41")
    tab.settle()
    expect(tab.find(".alert")).to_have_count(1)
    expect(tab.find(".call h2")).to_have_text("Call 40")
    expect(link).to_be_focused()
    assert (tab.zoom(), rows.evaluate("rows => rows.scrollLeft")) == (zoom, 20)
    assert link.bounding_box()["y"] == pytest.approx(place["y"], abs=2)

    tab.click_call(20)
    expect(tab.find(".call h2")).to_have_text("Call 20")
    assert tab.zoom() == zoom


def test_what_is_open_stays_open(tab, live):
    live.add(*chat("noisy", [0]), *(alert(f"n{n}", agent="noisy", conversation="noisy", expires=4e9) for n in range(4)))
    tab.open(live.url, agent="noisy")
    tab.find("summary").click()
    live.add(*chat("noisy", [1], cache_break=broke(agent="noisy")))
    expect(tab.tile("Calls")).to_have_text("2")
    expect(tab.find(".alert:visible")).to_have_count(4)
    tab.follow(tab.find("details .alert h3 a"))
    tab.page.go_back()
    tab.settle()
    expect(tab.find(".alert:visible")).to_have_count(4)


def test_half_a_search_and_an_open_filter_stay(tab, live):
    live.add(*chat("typed", [0]))
    tab.open(live.url, "conversations", agent="typed")
    tab.page.get_by_role("searchbox").fill("unfini")
    tab.page.get_by_role("combobox", name="Time").click()
    live.add(*chat("typed", [1, 2]))
    expect(tab.rows("Conversations").locator("td:text-is('3')")).to_be_visible()
    expect(tab.find("[type=search]")).to_have_value("unfini")
    expect(tab.page.get_by_role("option", name="Last hour")).to_be_visible()
    tab.page.keyboard.press("Escape")


def test_the_conversation_and_the_break_on_show_stay(tab, live):
    live.add(*chat("first", [0], model="m", cache_break=broke(agent="m")))
    tab.open(live.url, "context", model="m")
    live.add(*chat("fuller", [0], model="m", usage=Usage(90_000)))
    expect(tab.rows("Fullest conversations")).to_have_count(2)
    expect(tab.section("How it grows")).to_contain_text("first: first")

    tab.open(live.url, "problems", id="m:system_changed")
    live.add(*chat("first", [99], model="m", cache_break=broke(agent="m")))
    expect(tab.rows("Breaks")).to_have_count(2)
    assert tab.page.get_by_role("link", name="Open this call").get_attribute("href").endswith("call=first-0")


def test_a_relative_period_moves_with_the_clock(tab, live):
    """The call is too recent to count when it is stored, and nothing is stored after it."""
    tab.open(live.url, agent="recent", until="6s")
    live.add(result("recent", time.time(), agent="recent"))
    expect(tab.tile("Calls")).to_have_text("1")
