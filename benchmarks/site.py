"""`python -m benchmarks.site`: what a reader of the site waits for, in Chromium on loopback.

Exit 1 if a target is missed.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser

from autograder.build import site
from benchmarks import browsing, lessons
from flashcourse.frontend.panel.outline import runs_in_a_browser

VISITS = 3
MAX_MEGABYTES, MAX_FIRST_SECONDS, MAX_LATER_SECONDS = 25, 10, 2
# Timed inside the page, so that the driver's polling is not counted.
_CHECK = """panel => new Promise(resolve => {
    const start = performance.now(), times = [];
    new MutationObserver((_, observer) => {
        const given = panel.querySelectorAll(".fc-test:not([data-state=unchecked])").length;
        while (times.length < given) times.push((performance.now() - start) / 1000);
        if (panel.dataset.state || panel.querySelector(".fc-problem").textContent) {
            observer.disconnect();
            resolve([panel.dataset.state, times]);
        }
    }).observe(panel, { subtree: true, childList: true, attributes: true });
    panel.querySelector(".fc-primary").click();
})"""


def check(tab: browsing.Tab, name: str) -> list[float]:
    """The seconds from the press of Check to each test's verdict on the reference answer."""
    tab.write(name, lessons.assignment_of(name).exercises[name].source)
    state, times = tab.panel(name).evaluate(_CHECK)
    assert state == "passed", tab.panel(name).inner_text()
    return times


def first_visit(browser: Browser, address: str, sent: list[int]) -> tuple[float, float]:
    """Megabytes and seconds from asking for the first lesson, with an empty cache, to a verdict."""
    with browser.new_context() as context:
        sent.clear()
        lessons.assignment_of("attention_flops")  # slow to read, and no part of the wait
        start = time.monotonic()
        tab = browsing.Tab(context, f"{address}/01_memory_bound.html")
        times = check(tab, "attention_flops")
        return sum(sent) / 1e6, time.monotonic() - start - (times[-1] - times[0])


def later_checks(browser: Browser, address: str) -> dict[str, list[float]]:
    """Each exercise's first check, on a page whose Python has started."""
    found: dict[str, list[float]] = {}
    for stem in lessons.LESSONS:
        lesson = lessons.assignment(stem)
        if names := [n for n, e in lesson.exercises.items() if runs_in_a_browser(lesson, e)]:
            with browser.new_context() as context:
                tab = browsing.Tab(context, f"{address}/{stem}.html")
                tab.press(names[0], "Check")
                tab.expect_state(names[0], "not started")
                found |= {name: check(tab, name) for name in names}
    return found


def report(what: str, value: float, unit: str, target: float) -> bool:
    print(f"{what}: {value:.1f} {unit} (target {target}{'' if value < target else ', MISSED'})")
    return value < target


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        site.build(Path(folder), run_demos=False)
        with browsing.serving(folder) as (address, sent), browsing.chromium() as browser:
            print(f"Chromium {browser.version}, {os.cpu_count()} cores")
            loads = [os.getloadavg()[0]]
            visits = [first_visit(browser, address, sent) for _ in range(VISITS)]
            later = later_checks(browser, address)
    print(f"Load average: {loads[0]:.1f} before, {os.getloadavg()[0]:.1f} after")
    print("First verdicts:", ", ".join(f"{seconds:.1f} s" for _, seconds in visits))
    megabytes, seconds = map(statistics.median, zip(*visits, strict=True))
    whole = {name: times[-1] for name, times in later.items()}
    slowest = max(whole, key=whole.__getitem__)
    over = [f"{name} {each:.1f} s" for name, each in whole.items() if each >= MAX_LATER_SECONDS]
    met = [
        report("Before the first verdict", megabytes, "MB", MAX_MEGABYTES),
        report("First verdict", seconds, "s", MAX_FIRST_SECONDS),
        report("Later check, median", statistics.median(whole.values()), "s", MAX_LATER_SECONDS),
        report(f"Later check, slowest ({slowest})", whole[slowest], "s", MAX_LATER_SECONDS),
    ]
    print(f"Over the target: {len(over)} of {len(whole)}", *over, sep="; ")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
