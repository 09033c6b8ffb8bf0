"""The papers as Chromium prints them."""

import random
import re

import pytest
from playwright.sync_api import sync_playwright

from autograder.quiz import calls, changes, costs, layout, pages
from autograder.quiz.paper import Kind, Listing, Paper, Question
from autograder.quiz.subjects import SUBJECTS
from benchmarks.browsing import CHROMIUM
from tests.support.browser import MARKS

pytestmark = [*MARKS, pytest.mark.ci]


def longest(rows):
    """A paper with this many rows of code, and questions as long as any that are made."""
    subject, words = SUBJECTS["triton_attention_backward"], "some words " * 20
    worked = calls.worked_blocked(random.Random(0), backward=True).text
    trace = Question(Kind.TRACE, words, "", "", "", given=(worked,), note=subject.inputs)
    new = ("x + " * (changes.MAX_LINE // 4),)
    options = ("T=88, causal=False, BLOCK_Q=64, BLOCK_K=32",) * 4
    change = Question(
        Kind.CHANGE, words, "", "", "", "", 0, new, options, subject.inputs + words[:100]
    )
    blank = Question(Kind.BLANK, words[:110], "", "", "", note="Any line.")
    cost = max(costs.ask("03_blocked_forward", 9, (), random.Random(0)), key=lambda q: len(q.text))
    lines = [
        (n, ("    " if n % 6 else "") + "x" * (layout.COLUMNS - 4))
        for n in range(rows - layout.CAPTION_ROWS)
    ]
    listing = Listing("triton_attention_backward", subject.purpose, (*lines,), ("a_kernel",) * 9)
    return Paper("s1", words, (listing,), (trace, trace, change, blank, cost))


@pytest.mark.parametrize("size", ["A4", "Letter"])
def test_every_paper_takes_two_pages(size):
    papers = [longest(layout.ROWS - n * layout.QUESTION_ROWS) for n in range(4)]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_content(pages.html(pages.PAPERS, "06_triton_backward", papers))
        printed = page.pdf(format=size)
    assert len(re.findall(rb"/Type /Page\b", printed)) == 2 * len(papers)
