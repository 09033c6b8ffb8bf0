"""A plain file server for a built site, and a tab of Chromium on it. The tests use it too."""

import contextlib
import http.server
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, BrowserContext, Locator, expect, sync_playwright

CHROMIUM = (
    os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
)
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@contextlib.contextmanager
def serving(folder: Path | str) -> Iterator[tuple[str, list[int]]]:
    """As `python -m http.server`. Yields the address, and the sizes of the files sent so far."""
    sent: list[int] = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments, directory=str(folder))

        def log_message(self, *_: Any) -> None:
            pass

        def copyfile(self, source: Any, outputfile: Any) -> None:
            with contextlib.suppress(ConnectionError):
                sent.append(outputfile.write(source.read()))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", sent
        finally:
            server.shutdown()


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


class Tab:
    """One page of the site. A `name` is an exercise's."""

    def __init__(self, context: BrowserContext, address: str) -> None:
        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.goto(address)

    def editor(self, name: str) -> Locator:
        return self.page.locator(f"#{name} > .cm-editor .cm-content")

    def panel(self, name: str) -> Locator:
        return self.page.locator(f"#{name} .fc-exercise")

    def write(self, name: str, source: str) -> None:
        self.editor(name).click()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(source)

    def press(self, name: str, label: str) -> None:
        self.page.locator(f"#{name}").get_by_role("button", name=label, exact=True).first.click()

    def expect_state(self, name: str, state: str) -> None:
        expect(self.panel(name)).to_have_attribute("data-state", state)
