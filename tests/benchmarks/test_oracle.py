"""Simulated terms, whose true grades are known. `python -m benchmarks.oracle` plays many more."""

import pytest

from autograder.grading import readings, slip_days
from benchmarks.oracle import playing, runs
from benchmarks.oracle.slips import SLIPS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm")]


def play(folder, seed, platform, slips=(), size=6, with_policies=False):
    plan = playing.make_plan(seed, platform, size, slips, with_policies)
    outcome = playing.play(plan, folder, runs.flashgrade)
    assert outcome.scores >= size, "\n".join(outcome.log)
    return outcome


def assert_true_to_the_term(outcome):
    assert (outcome.wrong, outcome.unsettled) == ([], 0)


@pytest.mark.parametrize(
    ("seed", "platform"), list(enumerate(["canvas", "moodle-fr", "moodle-es"]))
)
def test_a_term_with_no_slips_raises_no_question(tmp_path, seed, platform):
    outcome = play(tmp_path, seed, platform)
    assert_true_to_the_term(outcome)
    assert outcome.held == 0


@pytest.mark.parametrize(
    ("seed", "platform"), list(enumerate(["folders", "blackboard", "brightspace", "moodle-de"]))
)
def test_a_term_with_slips_ends_in_the_true_grades(tmp_path, seed, platform):
    assert_true_to_the_term(play(tmp_path, seed, platform, playing.some_slips(seed, platform, 3)))


@pytest.mark.ci
@pytest.mark.parametrize(("seed", "name"), list(enumerate(SLIPS)))
def test_each_slip(tmp_path, seed, name):
    assert_true_to_the_term(play(tmp_path, seed, SLIPS[name].platforms[0], [name]))


@pytest.mark.ci
@pytest.mark.parametrize(
    ("seed", "platform"), list(enumerate(["canvas", "moodle-de", "blackboard"]))
)
def test_a_term_with_policies_ends_in_the_true_grades(tmp_path, seed, platform):
    assert_true_to_the_term(play(tmp_path, seed, platform, size=10, with_policies=True))


@pytest.mark.ci
def test_it_finds_a_grader_that_never_spends_a_slip_day(tmp_path, monkeypatch):
    monkeypatch.setattr(slip_days, "_spent", lambda *_: 0)
    assert play(tmp_path, 2, "blackboard", size=10, with_policies=True).wrong


def test_it_finds_a_grader_that_guesses(tmp_path, monkeypatch):
    monkeypatch.setattr(readings, "_decisive", lambda summaries: ())
    name = next(name for name in SLIPS if "partners" in name)
    assert play(tmp_path, 0, SLIPS[name].platforms[0], [name]).wrong
