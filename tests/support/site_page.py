"""What the tests do on a page of the site, beyond what its benchmark does."""

from benchmarks import browsing

PHONE, DESKTOP = {"width": 320, "height": 740}, {"width": 1360, "height": 900}


class Tab(browsing.Tab):
    def code(self, name):
        return "\n".join(self.editor(name).locator(".cm-line").all_text_contents())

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
