import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import Tab
from tests.support.network import SlowLink
from tests.support.servers import serving


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_tab(browser):
    """No page may raise an error, or ask any other host for anything."""
    contexts, faults = [], []

    def open_at(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or faults.append(request.url))
        page.goto(url)
        return Tab(page)

    yield open_at
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def url(app):
    with serving(app) as address:
        yield address


@pytest.fixture
def tab(url, open_tab):
    return open_tab(url)


@pytest.fixture
def link(url):
    with SlowLink(url) as slow:
        yield slow


@pytest.fixture
def slow_tab(link, open_tab):
    """Everything takes a quarter of a second each way, once the page is there."""
    tab = open_tab(link.url)
    link.delay_seconds = 0.25
    return tab
