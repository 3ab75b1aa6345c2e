"""The dashboard as a user runs it, and a browser tab to read it in."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

from playwright.sync_api import expect

from tests.support.commands import OTELCTX

PATIENCE = 90_000  # milliseconds; only a failing test waits this long
expect.set_options(timeout=PATIENCE)


def environment(folder):
    """For fixtures that outlive a test, and so its scratch home."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL", "XDG_"))}
    return kept | {"HOME": str(folder), "CLAUDE_CONFIG_DIR": str(folder), "OTELCTX_DB": str(folder / "otelctx.db")}


@contextmanager
def serving(folder, command="dashboard", **variables):
    """Run a command that ends in the dashboard, on the store in `folder`."""
    process = subprocess.Popen(
        [*OTELCTX, command, "--no-browser"],
        cwd=folder,
        env=environment(folder) | variables,
        stdout=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            printed = ""
            while not (found := re.search(r"dashboard is at (\S+)", printed)):
                line = process.stdout.readline()
                assert line, f"It ended without serving: {printed}"
                printed += line
            yield SimpleNamespace(url=found[1], process=process, db=folder / "otelctx.db")
        finally:
            process.terminate()


class Tab:
    def __init__(self, page):
        self.page, self.find, self.requests, self.errors = page, page.locator, [], []
        page.set_default_timeout(PATIENCE)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url))
        page.on("pageerror", lambda error: self.errors.append(error.message))
        # What the page's policy blocks is never requested, but it was still tried.
        page.on("console", lambda line: "Content Security Policy" in line.text and self.errors.append(line.text))

    def open(self, url, page="", **params):
        self.page.goto(f"{url}/{page}?{urlencode(params)}" if page or params else url)
        self.settle()

    def settle(self):
        """Wait until the page has been drawn to its end."""
        expect(self.find("footer.end, [data-testid=stException]").first).to_be_attached()
        expect(self.find("[data-testid=stApp]")).to_have_attribute("data-test-script-state", "notRunning")
        expect(self.find("[data-stale=true]")).to_have_count(0)
        assert self.find("[data-testid=stException]").all_inner_texts() == []

    def shows(self, selector, text):
        expect(self.find(selector).filter(has_text=text).first).to_be_visible()

    def follow(self, link, selector, text):
        """Click a link, and wait for the page that has this text."""
        self.settle()
        (self.page.get_by_role("link", name=link, exact=True) if isinstance(link, str) else link).first.click()
        self.shows(selector, text)
        self.settle()

    def choose(self, label, option):
        self.settle()
        self.page.get_by_role("combobox", name=label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def tile(self, label):
        return self.find(f".tile:has(> span:text-is('{label}')) > b")

    def rows(self, table):
        return self.find(f".st-key-table-{table} tbody tr")

    def download(self, table):
        self.settle()
        with self.page.expect_download() as download:
            self.find(f".st-key-table-{table}").get_by_role("button", name="Download CSV").click()
        return Path(download.value.path()).read_text("utf-8-sig")

    def params(self):
        return dict(parse_qsl(urlsplit(self.page.evaluate("location.href")).query))
