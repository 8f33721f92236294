"""Opens the output of `report --html` in headless Chromium."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

from tests.e2e.support.sandbox import Sandbox

MAX_REPORT_BYTES = 2_000_000
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def launch_chromium(sandbox: Sandbox) -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS, env=dict(sandbox.environment)
        )


@contextmanager
def open_report(browser: Browser, sandbox: Sandbox, **page_options: Any) -> Iterator[Page]:
    """On exit from the context, asserts that the page caused no console message, exception or network request."""
    report_path = sandbox.home / "report.html"
    sandbox.run_cli("report", "--html", report_path)
    assert report_path.stat().st_size < MAX_REPORT_BYTES
    page = browser.new_page(**page_options)
    errors: list[object] = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: None if request.url == report_path.as_uri() else errors.append(request.url))
    page.goto(report_path.as_uri())
    yield page
    page.close()
    assert not errors, errors
