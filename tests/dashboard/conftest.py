from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.support import needs
from tests.support.browser import Tab


# Playwright keeps an event loop running in this thread, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        chromium = playwright.chromium.launch(executable_path=needs.program("chromium"), args=[offline])
        yield chromium.new_context(viewport={"width": 1366, "height": 768})
        chromium.close()


@pytest.fixture
def tab(browser):
    """Every test that has one also checks that the page asked for nothing off loopback, and that no script failed."""
    tab = Tab(browser.new_page())
    yield tab
    tab.page.close()
    assert {urlsplit(url).hostname for url in tab.requests if not url.startswith(("data:", "blob:"))} == {"127.0.0.1"}
    assert tab.errors == []
