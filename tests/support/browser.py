import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def opened(url):
    """A page in headless Chromium. A console error fails the test, and so does any request to another place."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--enable-unsafe-swiftshader"])
        page, faults = browser.new_page(viewport={"width": 1300, "height": 900}), []
        page.route(
            lambda asked: not asked.startswith((url, "data:", "blob:")),
            lambda route: faults.append(route.request.url) or route.abort(),
        )
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(url)
        yield page
        browser.close()
    assert not faults
