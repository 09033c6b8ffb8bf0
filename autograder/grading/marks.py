"""Which hand marks hold for an attempt. A mark belongs to the work, and the verdict, that was marked."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autograder.course.decisions import Comment, Conflict, Decisions, HandMark, OnCell
from autograder.formats.tables import written
from autograder.grading import enclosures
from autograder.grading.attempts import Attempt, identity
from autograder.grading.findings import Finding
from autograder.grading.submissions import Submission


class Review(NamedTuple):
    why: str
    mark: HandMark | None = None
    """That may still be right. None where markers disagree."""


@dataclass
class Marked:
    marks: dict[str, HandMark] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    outdated_comments: set[str] = field(default_factory=set)
    """Cells whose comment is about an earlier version of the work."""
    review: dict[str, Review] = field(default_factory=dict)
    """The cells whose mark needs another look. They are not among `marks`."""
    last_decision: int = 0


def marked_ids(submission: Submission) -> set[str]:
    """A mark on this submission has one of these as its `enclosures.notebook_id`."""
    handins = (handin for file in submission.files for handin in (file.handin, file.body))
    return {enclosures.notebook_id(handin.id) for handin in handins}


class HandMarks:
    def __init__(self, decisions: Decisions, findings: Mapping[str, Finding]) -> None:
        self._findings = findings
        self._by_handin: dict[str, list[tuple[int, OnCell]]] = defaultdict(list)
        for number, decision in decisions.numbered(OnCell):
            self._by_handin[enclosures.notebook_id(decision.handin)].append((number, decision))

    def of(self, submission: Submission) -> list[tuple[int, OnCell]]:
        """On any attempt, with their numbers, oldest first."""
        ids = marked_ids(submission)
        return sorted(pair for name in ids for pair in self._by_handin.get(name, ()))

    def on(
        self,
        attempt: Attempt,
        submission: Submission,
        points: Mapping[str, float],
        automatic: Mapping[str, float | None],
        later: Sequence[Attempt],
    ) -> Marked:
        """The `later` attempts compete with this one, and their marks say nothing about it."""
        marked, elsewhere = Marked(), {}
        for number, made in self.of(submission):
            marked.last_decision = number
            cell, same_work = made.cell, self._is_on(made, attempt, submission)
            if isinstance(made, Comment):
                marked.comments[cell] = made.text
                if same_work:
                    marked.outdated_comments.discard(cell)
                else:
                    marked.outdated_comments.add(cell)
            elif cell not in points:
                continue
            elif isinstance(made, Conflict) and same_work:
                marked.review[cell] = Review(made.text)
                marked.marks.pop(cell, None)
            elif isinstance(made, HandMark) and same_work:
                marked.marks[cell] = made
                marked.review.pop(cell, None)
            elif isinstance(made, HandMark) and not any(
                self._is_on(made, rival, submission) for rival in later
            ):
                elsewhere[cell] = made
        for cell, made in elsewhere.items():
            if cell not in marked.marks and (made.score is not None or made.extra):
                why = f"{_given(made)}, and the work has changed since"
                marked.review.setdefault(cell, Review(why, made))
        for cell, made in list(marked.marks.items()):
            if why := _outdated(made, points[cell], automatic[cell]):
                marked.review[cell] = Review(f"{_given(made)}, {why}", made)
            if why or (made.score is None and not made.extra):
                del marked.marks[cell]
        marked.comments = {cell: text for cell, text in marked.comments.items() if text}
        return marked

    def _is_on(self, made: OnCell, attempt: Attempt, submission: Submission) -> bool:
        if not attempt.problem:
            shown = self._findings[attempt.shown.body.id]
            seen = enclosures.work_marked(self._findings, made.handin, made.cell)
            return seen == shown.part(made.cell)
        everything = submission.files
        label = identity(attempt.shown, everything)
        return any(
            f.body.id == made.handin and identity(f, everything) == label for f in everything
        )


def _outdated(made: HandMark, points: float, automatic: float | None) -> str:
    """Why a mark on this very work cannot simply stand."""
    if made.score is None:
        return ""
    if made.score and made.out_of != points:
        return f"and is now out of {points:g}"
    if not 0 <= made.score <= points:
        return "which is outside its range"
    if (
        automatic is not None
        and made.automatic is not None
        and bool(automatic) != bool(made.automatic)
    ):
        return f"and the test has since come to give {automatic:g}"
    return ""


def _given(made: HandMark) -> str:
    extra = f"{made.extra:g} of extra credit" if made.extra else ""
    score = "" if made.score is None else f"{written(made.score)} of {made.out_of:g}"
    return f"it was given {' and '.join(filter(None, (score, extra)))} by hand"
