"""The final scores, with hand marks and the course's policies, and the plain CSV of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from autograder.course.exported import EXCUSED, Exported
from autograder.course.received import Handin
from autograder.formats.errors import Refused
from autograder.formats.tables import Table, as_text, written
from autograder.grading.absences import Absence
from autograder.grading.grades import TO_BE_MARKED, Grade
from autograder.grading.term import Term
from flashcourse.core.verdict import State


@dataclass(frozen=True)
class Learner:
    id: str
    name: str
    handles: Sequence[str]
    """What an LMS's file may call them."""
    is_listed: bool
    """False once they have left the roster."""
    grades: dict[str, Grade] = field(default_factory=dict)
    """For each notebook handed in."""
    held: set[str] = field(default_factory=set)
    """The notebooks for which nothing counts yet, but a file in question may."""
    maybe: set[str] = field(default_factory=set)
    """The notebooks that they lack, of which there is a file that does not say whose it is."""
    absences: dict[str, Absence] = field(default_factory=dict)
    """For each notebook that is not handed in, and has a zero or an excuse."""

    def is_excused(self, notebook: str) -> bool:
        own = self.grades.get(notebook) or self.absences.get(notebook)
        return bool(own and own.excuse)

    def counted(self, notebooks: Collection[str]) -> list[str]:
        return [name for name in notebooks if not self.is_excused(name)]

    def has_work(self, notebooks: Collection[str]) -> bool:
        return any(name in self.grades or name in self.held for name in notebooks)

    def total(self, notebooks: Collection[str]) -> float | None:
        """Without the excused. None if any part is open, or if no part has a score."""
        notebooks = self.counted(notebooks)
        parts = [
            own.score for n in notebooks if (own := self.grades.get(n) or self.absences.get(n))
        ]
        if not parts or None in parts or not (self.held | self.maybe).isdisjoint(notebooks):
            return None
        return sum(part or 0 for part in parts)

    def uploads(self, notebooks: Collection[str]) -> list[Handin]:
        """Their own, to the assignments in which these were set. A partner's files do not tell."""
        own = (grade.submission for name, grade in self.grades.items() if name in notebooks)
        return [f.handin for s in own for f in s.set_here if f.sent_by == self.id]

    @property
    def unsettled(self) -> list[str]:
        found = []
        for name, grade in self.grades.items():
            if grade.excuse:
                continue
            if grade.review:
                found.append(f"{name} (hand mark up for review)")
            elif grade.problem or grade.is_held:
                found.append(name)
            elif grade.score is None:
                found.append(f"{name} ({State.NOT_CHECKED if grade.unchecked else TO_BE_MARKED})")
        return found + sorted(self.held)


@dataclass(frozen=True)
class Scores:
    points: dict[str, float]
    """Of each notebook that the export may hold."""
    wanted: list[str]
    """Those that were named, or else those that anyone has handed in."""
    learners: list[Learner]
    exported: Exported
    by_the_day: Collection[str]
    """The notebooks that have a penalty for each day."""


def gather(term: Term, grades: Sequence[Grade], named: Sequence[str]) -> Scores:
    people, handles, assignments = term.people.by_id, term.people.handles(), term.course.assignments
    points = {name: term.policies.max_score(name) for name in named or assignments}
    learners = {s: Learner(s, people[s].name, handles[s], people[s].listed) for s in sorted(people)}
    for grade in (grade for grade in grades if grade.notebook in points):
        learners[grade.student].grades[grade.notebook] = grade
    for absence in (absence for absence in term.absences.values() if absence.notebook in points):
        learners[absence.student].absences[absence.notebook] = absence
    exported = Exported(term.course.root)
    in_use = {grade.notebook for grade in grades} | {name for _, name in term.holding}
    in_use |= {absence.notebook for absence in term.absences.values() if not absence.excuse}
    in_use = points.keys() & (in_use | exported.notebooks)
    if not in_use:
        of_these = f" for {', '.join(named)}" if named else ""
        raise Refused(
            f"Nothing has been graded yet{of_these}. Pass a download to `flashgrade grade`."
        )
    unknown = [(s, n) for s, file in term.submissions.unknown for n in file.expected or in_use]
    for student, name in (*term.holding, *term.awaiting_quiz, *unknown):
        is_open = (student, name) not in term.submissions.by_key and (
            student,
            name,
        ) not in term.absences
        if student in learners and name in points and is_open:
            learners[student].held.add(name)
    strays = {file.notebook or "" for file in term.submissions.strays if not file.passed_over}
    for learner in learners.values():
        learner.maybe.update(strays - learner.grades.keys())
    in_class = [s for s in learners.values() if s.is_listed or s.has_work(points)]
    return Scores(
        points,
        [name for name in points if named or name in in_use],
        in_class,
        exported,
        term.policies.rules.keys(),
    )


def plain_table(scores: Scores) -> Table:
    names = scores.wanted
    rows = [
        [
            as_text(learner.id),
            as_text(learner.name),
            *(
                EXCUSED if learner.is_excused(name) else written(learner.total([name]))
                for name in names
            ),
            written(learner.total(names)),
            written(sum(scores.points[name] for name in learner.counted(names))),
            "; ".join(learner.unsettled),
        ]
        for learner in scores.learners
    ]
    return Table(["student", "name", *names, "total", "max_total", "needs_attention"], rows)
