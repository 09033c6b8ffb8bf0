"""Bring a whole course up to date: run what has not been run, then write all that follows."""

from collections.abc import Callable
from dataclasses import dataclass

from autograder.course import results
from autograder.formats import storage
from autograder.grading import accounting, problems, versions
from autograder.grading.changes import Changes
from autograder.grading.grades import Grade
from autograder.grading.questions import Question
from autograder.grading.running import Options, Run
from autograder.grading.term import Term
from autograder.reports import overview
from autograder.reports.explain import Accounts
from autograder.reports.similarity import pairs
from autograder.reports.student_pages import Publisher


@dataclass(frozen=True)
class Update:
    grades: list[Grade]
    reused: int
    questions: list[Question]
    notes: list[str]
    changes: Changes
    accounts: Accounts


def update(term: Term, options: Options, progress: Callable[[int, int], None]) -> Update:
    """`progress` is told how many submissions are done, of how many."""
    run, publisher, grades = Run(term, options), Publisher(term), []
    for grade in run.grades():
        publisher.publish(grade)
        # The results file comes last, so a killed run has finished whatever has one.
        if (result := run.kept_for(grade)) != run.stored.get(grade.key):
            results.save(term.course.root, result)
        grades.append(grade)
        progress(len(grades), len(term.submissions.by_key))
    grades.sort(key=lambda grade: grade.key)
    publisher.finish(grades, run.stored)
    items = accounting.account(term, grades)
    questions = problems.questions(term, grades, items)
    return Update(
        grades,
        run.reused,
        questions,
        problems.notes(term, grades),
        Changes(term.course, grades, term.absences.values(), term.people),
        Accounts(term, grades, items, questions),
    )


def write_report(term: Term, outcome: Update) -> None:
    """Unless it is as it was left, and all that it is made from is the same."""
    course, record, latest = term.course, term.record, outcome.changes.latest
    path, cache = course.root / "report.html", course.cache("report")
    made_from = storage.digest(
        (
            *(versions.of_grader(), course.root, course.zone_name, course.sources),
            *(len(record.decisions.entries), len(record.received.downloads), term.people.by_id),
            *(outcome.changes.rows, latest.changes, latest.new),
            [grade.result.digest for grade in outcome.grades],
            [question.text for question in outcome.questions],
        )
    )
    if storage.load_cache(cache).get("state") == [made_from, storage.stamp_of(path)]:
        return
    page = overview.page(
        term,
        outcome.grades,
        outcome.questions,
        outcome.notes,
        outcome.changes,
        outcome.accounts,
        pairs.find(course, outcome.grades),
    )
    storage.write(path, page, durable=False)
    storage.save_cache(cache, {"state": [made_from, storage.stamp_of(path)]})
