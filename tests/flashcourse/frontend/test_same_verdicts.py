"""The site's Python, Pyodide, gives the verdicts that a reader's own gives."""

import functools
import json
import re

import pytest

from flashcourse.core.verdict import State
from flashcourse.frontend.panel import actions, browser
from flashcourse.frontend.panel.outline import runs_in_a_browser
from flashcourse.probes import products, underflows
from flashcourse.running.process import StudentProcess
from tests.answers import Answer, collection
from tests.support import course, product_spellings, webassembly

OFFERED = {
    exercise.name: exercise
    for home in map(course.assignment, course.LESSONS)
    for exercise in home.exercises.values()
    if runs_in_a_browser(home, exercise)
}
# These may say "not checked here" on any test. All others must say what they say natively.
UNSEEN = {("flash_attention", "torch")}
MARKS_MEET_OR_MISS = """
from flashcourse.probes.products import TINY, counts
q = np.tile([TINY, 0], (3, 1))
counts(flash_attention, [(q, q), (q, q[:, ::-1])])
"""


@pytest.fixture(scope="module")
def pyodide(tmp_path_factory):
    stems = {course.assignment_of(name).name for name in OFFERED}
    folder = webassembly.install(tmp_path_factory.mktemp("pyodide"), stems)
    return functools.partial(webassembly.serve, folder)


def request(exercise, cell, **fields):
    cells = [{"cell_type": "code", "source": each} for each in course.built_on(exercise, cell)]
    cells.append({"cell_type": "code", "source": cell, "id": exercise})
    return {"action": "check", "exercise": exercise, "cells": cells} | fields


def natively(asked):
    """As JupyterLab's panel does it, in a student's process."""
    home, exercise, work = actions.subject(actions.cells_in(asked), asked["exercise"])
    start = functools.partial(StudentProcess, launch=course.forked(home))
    return list(actions.check(home, exercise, work, start))


def gist(events):
    """Each test's state, rule and cause. Byte counts and last digits differ, and so does NumPy's wording."""
    assert "notes" in events[-1], events
    verdicts = [event["mark"]["verdict"] for event in events[:-1]]
    texts = [(v["state"], f"{v['rule']} | {v.get('cause', '')}") for v in verdicts]
    return [
        (state, re.sub(r"(?<=Error):.*(?= \|)|-?\d[\d.,e+-]*", "#", text, flags=re.DOTALL))
        for state, text in texts
    ]


@pytest.mark.ci
@webassembly.NEEDS_NODE
def test_every_answer_gets_the_same_verdicts(pyodide):
    answers = [Answer(name, "reference", exercise.source) for name, exercise in OFFERED.items()]
    answers += [answer for answer in collection() if answer.exercise in OFFERED]
    assert {course.assignment_of(a.exercise).name[:2] for a in answers} >= {"01", "04", "11"}
    asked = [request(answer.exercise, answer.source) for answer in answers]
    differences = []
    for answer, one, events in zip(answers, asked, pyodide(asked), strict=True):
        name, there = (answer.exercise, answer.name), gist(events)
        if name in UNSEEN:
            assert {state for state, _ in there} == {State.NOT_CHECKED}, name
            continue
        pairs = zip(gist(natively(one)), there, strict=True)
        differences += [f"{name}\n  {here}\n  {there}" for here, there in pairs if here != there]
    assert not differences, "\n".join(differences)


def require_every_spelling_seen_or_owned_up_to(serve):
    spellings = product_spellings.PRODUCTS | product_spellings.UNSEEN
    cells = [f"{up}\ndef flash_attention(q, k):\n    return {it}" for up, it in spellings.values()]
    asked = [request("flash_attention", c, action="run", source=MARKS_MEET_OR_MISS) for c in cells]
    for name, (event,) in zip(spellings, serve(asked), strict=True):
        if name in product_spellings.UNSEEN:
            assert event["ran"].get("verdict", {}).get("state") == State.NOT_CHECKED, (name, event)
        else:
            assert re.fullmatch(r"\[[1-9]\d*, 0\]", event["ran"].get("value", "")), (name, event)


@pytest.mark.ci
@webassembly.NEEDS_NODE
def test_products_are_seen_in_pyodide(pyodide):
    require_every_spelling_seen_or_owned_up_to(pyodide)


def test_products_are_seen_without_flags(monkeypatch):
    def serve(asked):
        for one in asked:
            events = []
            browser.serve(json.dumps(one), events.append)
            yield map(json.loads, events)

    monkeypatch.setattr(products, "WAYS", [lambda *args: 0, underflows.count])
    require_every_spelling_seen_or_owned_up_to(serve)
