"""Debian's Chromium, and pages that fail the test on any script error or external request."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, expect, sync_playwright

from harness import TIMEOUT_SECONDS
from harness.host import BINARY, Host

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "install the package chromium"
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


def create_console_link(host: Host) -> str:
    return subprocess.check_output([BINARY, "console", "--data-dir", host.data], text=True).strip()


@contextmanager
def open_checked_page(browser: Browser, host: Host, **options: Any) -> Iterator[Page]:
    errors: list[str] = []
    urls: list[str] = []
    with browser.new_context(**options) as context:
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        context.on("request", lambda request: urls.append(request.url))
        context.on("weberror", lambda thrown: errors.append(str(thrown.error)))
        context.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
        yield context.new_page()
    # The browser logs each HTTP error from the host, and tests cause such errors deliberately.
    assert [error for error in errors if not error.startswith("Failed to load resource")] == []
    assert [url for url in urls if not url.startswith((f"{host.url}/", f"blob:{host.url}/"))] == []
