"""`flashgrade similar`."""

import json
import re

import pytest

from autograder.publish.notebooks import to_text
from autograder.reports.similarity.pairs import NEAREST, matches
from benchmarks import similarity
from tests.answers import for_benchmarks
from tests.answers.forward import KEYS_OUTSIDE, PLAIN
from tests.support import course
from tests.support.instructor import THREE

EXERCISE = "flash_attention"


def disguised(source):
    for old, new in {
        "acc": "total",
        "m": "best",
        "l": "norm",
        "S": "scores",
        "Q": "queries",
    }.items():
        source = re.sub(rf"\b{old}\b", new, source)
    return source.replace("    return", "\n    # all my own work\n    return")


@pytest.mark.slow
def test_copies_are_listed_and_no_score_changes(me):
    reference = course.assignment(THREE).exercises[EXERCISE].source
    answers = {
        "a": PLAIN,
        "b": disguised(PLAIN),
        "c": KEYS_OUTSIDE,
        "d": disguised(reference),
        "partner": KEYS_OUTSIDE,
    }
    files = {
        f"{s}/x.ipynb": to_text(
            course.student_notebook(THREE, count_blocks=True, flash_attention=a)
        )
        for s, a in answers.items()
    }
    files |= {f"{s}/x.ipynb": to_text(course.student_notebook(THREE)) for s in ("blank", "void")}
    me.run("group", "c", "partner", "-n", 3)
    me.grade(me.folder(files))
    before = me.rows()
    me.run("similar", "--json", me.desk / "pairs.json")
    assert json.loads((me.desk / "pairs.json").read_text()) == [
        {"a": "d", "b": "reference", "exercise": EXERCISE, "similarity": 1},
        {"a": "a", "b": "b", "exercise": EXERCISE, "similarity": 1},
    ]
    assert me.rows() == before and "all my own work" in (me.root / "report.html").read_text()


def test_independent_right_answers_make_no_pair():
    compared, false = similarity.false_pairs(for_benchmarks())
    assert compared > 200 and false == []


def test_an_answer_that_goes_round_the_class_names_everyone_once_or_so():
    pairs = list(
        matches(
            {f"s{n}": PLAIN for n in range(200)},
            course.assignment(THREE).exercises[EXERCISE].source,
        )
    )
    assert (
        len({student for pair in pairs for student in pair[:2]}) == 200
        and len(pairs) <= 200 * NEAREST
    )
