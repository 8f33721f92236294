"""The output of `report --html` in headless Chromium."""

from pathlib import Path

import pytest
from playwright.sync_api import Browser

from tests.e2e.support.browser import open_report
from tests.e2e.support.histories import HTML_INJECTION_TITLE, PUBLISHED_TRANSCRIPTS, prepare_history
from tests.e2e.support.sandbox import Sandbox

PHONE_WIDTH_PIXELS = 360


@pytest.mark.parametrize(
    ("history_name", "expected_chart_count"),
    [("empty", 0), ("one-response", 1), ("long-session", 3), ("published", 6), ("corpus", 6)],
)
def test_renders_interactive_responsive_charts(
    browser: Browser, binary: Path, temporary_directory: Path, history_name: str, expected_chart_count: int
) -> None:
    claude_directory = prepare_history(history_name, temporary_directory)
    if claude_directory is None:
        pytest.skip(f"{PUBLISHED_TRANSCRIPTS} does not exist")
    sandbox = Sandbox(temporary_directory, claude_directory, binary)

    with open_report(browser, sandbox) as page:
        assert page.title() == "What compaction costs"
        assert page.locator("img").count() == 0
        assert page.locator(".chart canvas").count() == expected_chart_count

        for chart in page.locator(".chart").all():
            chart.locator(".u-over").hover(position={"x": 5, "y": 20})
            chart.locator(".u-value").nth(1).filter(has_text=",").wait_for()

        page.set_viewport_size({"width": PHONE_WIDTH_PIXELS, "height": 700})
        page.wait_for_function(
            "width => [...document.querySelectorAll('.uplot')].every(plot => plot.clientWidth <= width)",
            arg=PHONE_WIDTH_PIXELS,
        )

        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH_PIXELS


def test_escapes_html_in_session_title(browser: Browser, sandbox: Sandbox) -> None:
    prepare_history("one-response", sandbox.home)

    with open_report(browser, sandbox) as page:
        caption = page.inner_text("figcaption")

    assert HTML_INJECTION_TITLE in caption
