"""A page in real Chromium that fails its test on a console error or a request to another host."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000


@contextmanager
def opened(link, *, allow=(), also=(), **context_options):
    """Yield a page at `link`. Console errors that contain a string in `allow` are expected.

    The page may `also` ask the hosts of those addresses.

    `context_options` are Playwright's, such as `viewport` and `color_scheme`.
    """
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    problems, hosts = [], {urlsplit(each).netloc for each in (link, *also)}

    def logged(message):
        if message.type == "error" and not any(text in message.text for text in allow):
            problems.append(f"console: {message.text}")

    def requested(request):
        url = urlsplit(request.url)
        if url.scheme not in ("data", "blob") and url.netloc not in hosts:
            problems.append(f"request: {request.url}")

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_context(**context_options).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", logged)
        page.on("pageerror", lambda error: problems.append(f"exception: {error}"))
        page.on("request", requested)
        try:
            page.goto(link)
            yield page
        finally:
            browser.close()
            if problems:
                print(*problems, sep="\n")
    assert not problems
