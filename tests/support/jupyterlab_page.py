"""Use JupyterLab in Chromium as a student does: open a notebook, type, and press the panel's buttons."""

import contextlib
import re
import time

from playwright.sync_api import Error, expect

from tests.support import course


class Lab:
    """Each test has a work folder and a JupyterLab workspace of its own, on one server."""

    def __init__(self, page, address, folder):
        self.page, self.address, self.folder = page, address, folder

    def open(self, stem, notebook=None):
        if notebook:
            course.save(notebook, self.folder / f"{stem}.ipynb")
        name = self.folder.name
        self.page.goto(f"{self.address}/lab/workspaces/{name}/tree/{name}/{stem}.ipynb")
        self.wait_for_the_kernel()

    def reload(self, stem):
        expect(self.page.locator(".lm-TabBar-tab.jp-mod-dirty", has_text=stem)).to_have_count(0)
        self.open(stem)

    def go_to(self, stem):
        """By the side panel."""
        self.page.locator(f'#flashcourse-progress [data-lesson="{stem}"] a').first.click()
        expect(self.page.get_by_role("tab", name=stem)).to_have_attribute("aria-selected", "true")
        self.wait_for_the_kernel()

    def wait_for_the_kernel(self):
        indicator = self.page.locator(".jp-Notebook-ExecutionIndicator:visible")
        expect(indicator).to_have_attribute("data-status", "idle")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, label):
        """JupyterLab moves the focus while a notebook opens, which closes the palette."""
        chosen = self.page.locator(".lm-CommandPalette-item.lm-mod-active:visible")
        for _ in range(10):
            self.page.keyboard.press("ControlOrMeta+Shift+c")
            with contextlib.suppress(AssertionError, Error):
                self.page.locator(".lm-CommandPalette-input:visible").fill(label, timeout=5000)
                expect(chosen).to_contain_text(label, timeout=5000)
                return self.page.keyboard.press("Enter")
            self.page.keyboard.press("Escape")
        raise AssertionError(f"the palette has no {label}")

    def find(self, selector, text=None):
        """Cells far from the screen are not drawn, so scroll down until it is."""
        found = self.page.locator(f".jp-NotebookPanel:visible {selector}", has_text=text).first
        outer = self.page.locator(".jp-WindowedPanel-outer:visible")
        deadline = time.monotonic() + 60
        while not found.count() and time.monotonic() < deadline:
            outer.evaluate("e => e.scrollBy(0, 500)")
            self.page.wait_for_timeout(100)
        for _ in range(10):  # cells change their heights as they are drawn
            found.evaluate("e => e.scrollIntoView({block: 'center'})")
            with contextlib.suppress(AssertionError):
                expect(found).to_be_in_viewport(timeout=500)
                break
        return found

    def panel(self, exercise):
        return self.find(f'[data-exercise="{exercise}"]')

    def cell(self, exercise):
        return self.find(f'.jp-Cell:has([data-exercise="{exercise}"])')

    def editor(self, exercise):
        return self.cell(exercise).locator(".cm-content")

    def write(self, exercise, source):
        self.editor(exercise).click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(source)

    def press(self, exercise, button):
        panel = self.panel(exercise)
        panel.get_by_role("button", name=button, exact=True).first.click()
        return panel

    def run(self, cell):
        """As Ctrl+Enter does. Returns the cell's output, once the kernel has finished it."""
        prompt = cell.locator(".jp-InputPrompt")
        before = prompt.text_content()
        cell.locator(".cm-content").click()
        self.page.keyboard.press("ControlOrMeta+Enter")
        expect(prompt).to_have_text(re.compile(rf"^(?!{re.escape(before)})\[\d+\]"))
        return cell.locator(".jp-OutputArea")

    @contextlib.contextmanager
    def throttled(self, rate):
        session = self.page.context.new_cdp_session(self.page)
        session.send("Emulation.setCPUThrottlingRate", {"rate": rate})
        try:
            yield
        finally:
            session.send("Emulation.setCPUThrottlingRate", {"rate": 1})
            session.detach()

    def wait_until_nothing_moves(self):
        """Until the notebook has kept its height and its place for 60 frames."""
        self.page.locator(".jp-WindowedPanel-outer:visible").evaluate(
            """async (outer) => {
                for (let still = 0, before = ""; still < 60; still++) {
                    await new Promise(requestAnimationFrame);
                    const now = `${outer.scrollHeight} ${outer.scrollTop}`;
                    if (now !== before) [still, before] = [0, now];
                }
            }"""
        )

    def tab_to(self, target):
        for _ in range(30):
            if target.evaluate("e => e === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError("Tab does not reach it")

    def photograph(self, name):
        """For a person to look at, under pytest's temporary folder."""
        self.page.wait_for_timeout(300)
        self.page.screenshot(path=self.folder.parents[1] / f"{name}.png")


def points(earned, total):
    return re.compile(rf"(?<![\d.]){earned} of {total} points")
