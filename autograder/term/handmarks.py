"""Which hand marks hold for an attempt. A mark belongs to the work that was marked."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from autograder.record.decisions import Comment, Conflict, Decisions, HandMark, OnCell
from autograder.tables import written
from autograder.term.attempts import Attempt, identity
from autograder.term.findings import Finding
from autograder.term.submissions import Submission


@dataclass
class Marked:
    marks: dict[str, HandMark] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    outdated_comments: set[str] = field(default_factory=set)
    """Cells whose comment is about an earlier version of the work."""
    review: dict[str, str] = field(default_factory=dict)
    """For each cell whose mark needs another look, why."""


class HandMarks:
    def __init__(self, decisions: Decisions, findings: Mapping[str, Finding]) -> None:
        self._findings = findings
        self._by_handin: dict[str, list[tuple[int, OnCell]]] = defaultdict(list)
        for number, decision in enumerate(decisions.of(OnCell)):
            self._by_handin[decision.handin].append((number, decision))

    def of(self, submission: Submission) -> list[OnCell]:
        """Oldest first, on any attempt."""
        ids = {h.id for sending in submission.sendings for h in (sending.handin, sending.body)}
        return [
            made for _, made in sorted(pair for i in ids for pair in self._by_handin.get(i, ()))
        ]

    def on(self, attempt: Attempt, submission: Submission, points: Mapping[str, float]) -> Marked:
        marked, elsewhere = Marked(), {}
        for made in self.of(submission):
            cell, same_work = made.cell, self._is_on(made, attempt, submission)
            if isinstance(made, Comment):
                marked.comments[cell] = made.text
                (marked.outdated_comments.discard if same_work else marked.outdated_comments.add)(
                    cell
                )
            elif cell not in points:
                continue
            elif isinstance(made, Conflict) and same_work:
                marked.review[cell] = made.text
            elif isinstance(made, HandMark) and same_work:
                marked.marks[cell] = made
                marked.review.pop(cell, None)
            elif isinstance(made, HandMark):
                elsewhere[cell] = made
        for cell, made in elsewhere.items():
            if cell not in marked.marks and (made.score is not None or made.extra):
                marked.review.setdefault(cell, f"{_given(made)}, and the work has changed since")
        for cell, made in list(marked.marks.items()):
            if made.score is None and not made.extra:
                del marked.marks[cell]
            elif made.score and made.out_of != points[cell]:
                marked.review[cell] = f"{_given(made)}, and is now out of {points[cell]:g}"
                del marked.marks[cell]
            elif not 0 <= (made.score or 0) <= points[cell]:
                marked.review[cell] = f"{_given(made)}, which is outside its range"
        marked.comments = {cell: text for cell, text in marked.comments.items() if text}
        return marked

    def _is_on(self, made: OnCell, attempt: Attempt, submission: Submission) -> bool:
        if not attempt.problem:
            return self._findings[made.handin].part(made.cell) == attempt.finding.part(made.cell)
        everything = submission.sendings
        label = identity(attempt.shown, everything)
        return any(
            s.body.id == made.handin and identity(s, everything) == label for s in everything
        )


def _given(made: HandMark) -> str:
    extra = f"{made.extra:g} of extra credit" if made.extra else ""
    score = "" if made.score is None else f"{written(made.score)} of {made.out_of:g}"
    return f"it was given {' and '.join(filter(None, (score, extra)))} by hand"
