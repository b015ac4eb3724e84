"""Real Chromium at the width of a phone, and axe to judge what it shows."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

AXE = Path(__file__).parent / "javascript/node_modules/axe-core/axe.min.js"
PHONE = {"width": 375, "height": 700}


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


def phone(browser, port, **options):
    """A page with a profile of its own."""
    return browser.new_page(base_url=f"http://127.0.0.1:{port}", viewport=PHONE, **options)


def violations(page):
    """Each of axe's rules that the page breaks, with the elements that break it."""
    page.evaluate(AXE.read_text())  # the page's own policy would refuse a script tag
    found = page.evaluate("axe.run({preload: false})")["violations"]
    return {rule["id"]: [node["html"] for node in rule["nodes"]] for rule in found}
