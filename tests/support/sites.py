"""A plain file server for a built site, and a reader who uses it in Chromium."""

import contextlib
import functools
import http.server
import threading

from playwright.sync_api import expect, sync_playwright

from tests.support.browser import CHROMIUM, PATIENCE_MS

PHONE, DESKTOP = {"width": 320, "height": 740}, {"width": 1360, "height": 900}


class FileServer(http.server.SimpleHTTPRequestHandler):
    """`python -m http.server`, which also counts the bytes of the files that it sends."""

    def log_message(self, *_):
        pass

    def copyfile(self, source, outputfile):
        with contextlib.suppress(ConnectionError):
            self.server.sent.append(outputfile.write(source.read()))


@contextlib.contextmanager
def serving(folder):
    """Yields the address, and the list of sizes."""
    handler = functools.partial(FileServer, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.sent = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.sent
        finally:
            server.shutdown()


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


class Tab:
    def __init__(self, context, address):
        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.goto(address)

    def editor(self, name):
        return self.page.locator(f"#{name} > .cm-editor .cm-content")

    def panel(self, name):
        return self.page.locator(f"#{name} .fc-exercise")

    def code(self, name):
        return "\n".join(self.editor(name).locator(".cm-line").all_text_contents())

    def write(self, name, source):
        self.editor(name).click()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(source)

    def press(self, name, label):
        self.page.locator(f"#{name}").get_by_role("button", name=label, exact=True).first.click()

    def expect_state(self, name, state):
        expect(self.panel(name)).to_have_attribute("data-state", state)

    def check(self, name, source, state):
        self.write(name, source)
        self.press(name, "Check")
        self.expect_state(name, state)

    def download(self, file):
        with self.page.expect_download() as started:
            self.page.locator("[data-download]").first.click()
        started.value.save_as(file)
        return file

    def open(self, file):
        with self.page.expect_file_chooser() as chooser:
            self.page.locator("[data-open]").first.click()
        chooser.value.set_files(file)
        return self.page.locator("dialog.opening")

    def sideways(self):
        """By how many pixels the page is wider than its window."""
        return self.page.evaluate(
            "document.fonts.ready.then(() => document.documentElement).then(e => e.scrollWidth - e.clientWidth)"
        )
