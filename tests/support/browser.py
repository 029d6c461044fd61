import shutil
from contextlib import contextmanager, nullcontext

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 120_000  # In milliseconds. A busy machine draws a map slowly.
expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    """Headless Chromium. Only one can be open at a time, so share it within a module and no further."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--enable-unsafe-swiftshader"])
        yield browser
        browser.close()


@contextmanager
def opened(url, browser=None, width=1300, height=900):
    """A page in a browser. A console error fails the test, and so does any request to another place."""
    with nullcontext(browser) if browser else chromium() as browser:
        page, faults = browser.new_page(viewport={"width": width, "height": height}), []
        page.set_default_timeout(PATIENCE)
        page.route(
            lambda asked: not asked.startswith((url, "data:", "blob:")),
            lambda route: faults.append(route.request.url) or route.abort(),
        )
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(url)
        yield page
        page.close()
    assert not faults, faults
