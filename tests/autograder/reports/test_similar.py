"""`flashgrade similar`."""

import json
import re

import numpy as np
import pytest

from autograder.publish.notebooks import to_text
from autograder.reports.similarity import groups, pairs
from autograder.reports.similarity.nearness import NEAREST
from benchmarks import disguises, similarity
from tests.answers import for_benchmarks
from tests.answers.forward import KEYS_OUTSIDE, PLAIN
from tests.support import course
from tests.support.instructor import ONE, THREE

EXERCISE, TWO = "flash_attention", "02_online_softmax"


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


@pytest.mark.parametrize("disguise", disguises.DISGUISES)
def test_no_disguise_hides_a_long_answer(disguise):
    found = similarity.copies_found(for_benchmarks(), disguise)
    assert len(found) > 50 and [name for name, listed in found.items() if not listed] == []


def test_a_disguise_changes_the_text_and_not_the_result():
    inputs = np.random.default_rng(0).normal(size=(3, 9, 4))
    right = course.function(EXERCISE, PLAIN)(*inputs, 4, 2, True)
    copies = {disguises.disguised(PLAIN, kind) for kind in disguises.DISGUISES}
    assert len(copies) == len(disguises.DISGUISES)
    for copy in copies:
        assert np.array_equal(course.function(EXERCISE, copy)(*inputs, 4, 2, True)[0], right[0])


def test_unused_code_hides_nothing():
    padded = PLAIN.replace("    return", "    x = np.sin(Q[:1] * 2).sum() - K.min() / 3\n" * 9 + "    return")  # fmt: skip
    padded = padded.replace("    return", "    print(Q.mean(), K.std())\n    return")
    (pair,) = in_three({"a": PLAIN, "b": padded})
    assert pair.similarity == 1


def in_three(sources):
    answers = {student: {EXERCISE: source} for student, source in sources.items()}
    return list(pairs.in_notebook(course.assignment(THREE), answers))


def copied(stem):
    exercises = course.assignment(stem).exercises
    return {name: disguises.disguised(e.source, "all of these") for name, e in exercises.items()}


def listed(notebooks):
    found = [
        pair
        for stem, answers in notebooks.items()
        for pair in pairs.in_notebook(course.assignment(stem), {"s": answers})
    ]
    return [row["exercise"] for row in pairs.as_json(pairs.supported(found))]


def test_all_twelve_answers_of_three_copied_notebooks_are_listed():
    assert len(listed({stem: copied(stem) for stem in (ONE, TWO, THREE)})) == 12


def test_short_answers_count_only_if_all_match_and_are_enough():
    assert len(listed({TWO: copied(TWO)})) == 3
    own = next(a.source for a in for_benchmarks() if a.exercise == "merge_states" and a.is_right)
    assert listed({TWO: copied(TWO) | {"merge_states": own}}) == []
    assert listed({ONE: copied(ONE)}) == []


def test_many_copies_are_one_group_with_few_pairs():
    """There are two families, each larger than the number of neighbours that an answer gets."""
    changed = PLAIN.replace("np.log(", "np.log1p(-1 + ")
    found = in_three({f"s{n}": (PLAIN, changed)[n % 2] for n in range(200)})
    (group,) = groups.of(found)
    assert len(group.students) == 200 and group.least < 1 and len(found) <= 200 * NEAREST


@pytest.mark.parametrize(
    "source", ["def f(:", "x = " + "1 + " * 5000 + "1", "%time x = 1", "", "a, *b = c = yield"]
)
def test_code_that_cannot_be_compared_makes_no_pair(source):
    assert in_three({"a": source, "b": source}) == []
