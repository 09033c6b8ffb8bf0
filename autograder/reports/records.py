"""The records of `flashgrade grade --json`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from autograder.term import attention
from autograder.term.opening import Term
from autograder.term.sendings import Sending
from autograder.term.standings import TO_BE_MARKED, Standing

Record = dict[str, Any]


def _tidy(points: float | None) -> float | None:
    return None if points is None else int(points) if points == int(points) else round(points, 4)


def record(standing: Standing) -> Record:
    messages = {mark.id: mark.message for mark in standing.result.tests}
    tests = [
        {
            "id": cell,
            "exercise": standing.assignment.exercise_of(cell),
            "score": _tidy(standing.scores[cell]),
            "max_score": _tidy(points),
            "message": messages.get(cell) or verdict(standing, cell),
        }
        for cell, points in standing.assignment.points.items()
        if not standing.problem
    ]
    return _record(
        *standing.key, standing.status, standing.score, standing.max_score, standing.notes, tests
    )


def verdict(standing: Standing, cell: str) -> str:
    """For a cell that no test has judged."""
    if standing.scores[cell] is None:
        return f"{TO_BE_MARKED.capitalize()}."
    return "Marked by hand." if cell in standing.marked.marks else "Left blank."


def _record(
    student: str,
    notebook: str | None,
    status: str,
    score: float | None,
    max_score: float | None,
    notes: list[str],
    tests: list[Record],
) -> Record:
    return {
        "student": student,
        "notebook": notebook,
        "status": status,
        "score": _tidy(score),
        "max_score": _tidy(max_score),
        "notes": notes,
        "tests": tests,
    }


def of_term(
    term: Term, standings: Sequence[Standing], parcels: Collection[str] | None
) -> list[Record]:
    """For the submissions that have a file in one of these `parcels`; with None, for all."""

    def wanted(sending: Sending) -> bool:
        return parcels is None or (sending.parcel.id in parcels and not sending.out_of_scope)

    def unsettled(student: str, notebook: str | None, note: str) -> Record:
        points = term.course.assignments[notebook].total_points if notebook else None
        return _record(student, notebook, "needs_attention", None, points, [note], [])

    records = [record(s) for s in standings if any(map(wanted, s.contest.submission.sendings))]
    unknown: dict[str, Record] = {}
    for student, sending in term.sorted.unknown:
        if wanted(sending) and student in unknown:
            unknown[student]["notes"].append(sending.problem)
        elif wanted(sending):
            unknown[student] = unsettled(student, None, sending.problem)
    records += unknown.values()
    records += [
        unsettled(Path(s.handin.file.partition("/")[0]).stem, s.notebook, attention.stray_text(s))
        for s in filter(wanted, term.sorted.strays)
    ]
    return sorted(records, key=lambda record: (record["student"], record["notebook"] or ""))
