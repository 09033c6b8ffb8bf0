"""Which scores have changed since `grade` last listed them, and why."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from autograder.course import listed
from autograder.course.folder import Course
from autograder.course.listed import Change, Listed, Listing
from autograder.formats import storage, times
from autograder.formats.tables import written
from autograder.grading.absences import Absence
from autograder.grading.grades import Grade
from autograder.grading.people import People

RUNS_KEPT = 10
_NOTHING = Listed(None, absent=True)
_WORK_IS_GONE = "The work is ignored, or counts for someone else."
_NO_LONGER_ABSENT = (
    "The zero or the excuse no longer holds, or it waits for a quiz mark or a question."
)


class Changes:
    def __init__(
        self, course: Course, grades: Sequence[Grade], absences: Collection[Absence], people: People
    ) -> None:
        self._course = course
        before, self.earlier = listed.load(course.root)
        self.rows = {grade.key: _listed(grade) for grade in grades}
        self.rows |= {absence.key: _listed_absence(absence) for absence in absences}
        for student, notebook in before.keys() - self.rows.keys():  # perhaps only the id is new
            now = (people.student(student.removeprefix("participant-")) or "", notebook)
            if now in self.rows and now not in before:
                before[now] = before.pop((student, notebook))
        changes = [
            Change(*grade.key, _shown(old), _shown(new), _sentence(_reasons(old, new, grade)))
            for grade in grades
            if (old := before.get(grade.key)) and _differs(old, new := self.rows[grade.key])
        ]
        changes += [
            Change(*absence.key, _shown(old), _shown(new), _of_absence(old, new))
            for absence in absences
            if _differs(old := before.get(absence.key, _NOTHING), new := self.rows[absence.key])
        ]
        changes += [
            Change(*key, _shown(old), "nothing", _NO_LONGER_ABSENT if old.absent else _WORK_IS_GONE)
            for key, old in before.items()
            if key not in self.rows
        ]
        fresh = tuple(grade.key for grade in grades if before.get(grade.key, _NOTHING).absent)
        self.latest = Listing(times.now(), tuple(changes), fresh)

    def accept(self) -> None:
        """The next list starts from here."""
        runs = (
            [replace(self.latest, new=()), *self.earlier] if self.latest.changes else self.earlier
        )
        listed.save(self._course.root, self.rows, runs[:RUNS_KEPT])


def _listed(grade: Grade) -> Listed:
    marks = {cell: (mark.score, mark.extra) for cell, mark in grade.marked.marks.items()}
    return Listed(
        grade.score,
        grade.max_score,
        grade.attempt.finding.attempt,
        storage.digest(grade.automatic)[:12],
        storage.digest(sorted(marks.items()))[:12] if marks else "",
        (grade.attempt.seconds_late, grade.penalty),
        grade.is_held,
        excused=bool(grade.excuse),
        adjustment=grade.adjustment,
        quiz=grade.quiz.earned,
    )


def _listed_absence(absence: Absence) -> Listed:
    adjustment = sum(made.points for made in absence.adjustments)
    excused = bool(absence.excuse)
    row = Listed(absence.score, absence.max_score, excused=excused, absent=True)
    return row._replace(adjustment=adjustment, quiz=absence.quiz.earned)


def _of_absence(old: Listed, new: Listed) -> str:
    if new.excused:
        return "Because it is excused."
    if old.absent and old.score is not None and old.adjustment != new.adjustment:
        return f"Because the adjustment is {new.adjustment:+g}."
    if old.quiz != new.quiz:
        return f"Because the work is missing, and the quiz gives {written(new.quiz)}."
    return "Because the work is missing."


def _differs(old: Listed, new: Listed) -> bool:
    other_maximum = new.score is not None and old.max_score not in (None, new.max_score)
    return written(old.score) != written(new.score) or other_maximum or old.excused != new.excused


def _shown(row: Listed) -> str:
    if row.excused:
        return "excused"
    if row.score is None:
        return "nothing" if row.absent else "no score"
    return written(row.score) + (f"/{row.max_score:g}" if row.max_score else "")


def _reasons(old: Listed, new: Listed, grade: Grade) -> Iterator[str]:
    shown = grade.attempt.shown
    if old.excused != new.excused:
        yield "it is excused" if new.excused else "it is no longer excused"
        return
    if old.absent:
        yield f"{shown.handin.file} from {shown.download.source} has come in"
        return
    if new.held:
        yield (
            "a hand mark is up for review"
            if grade.review
            else "it waits for the answer to a question"
        )
        return
    if old.held:
        yield "its question is settled"
        return
    if not old.attempt:
        yield "graded again by this version of FlashCourse"
        return
    if other_work := old.attempt != new.attempt and old.max_score == new.max_score:
        if shown.is_fixed:
            yield f"{shown.handin.file} was fixed"
        else:
            chosen = "the chosen attempt, " if grade.attempts.chosen_by else ""
            yield f"{chosen}{shown.handin.file} from {shown.download.source} now counts"
            if shown.expected and grade.notebook not in shown.expected:
                yield "that download is mostly of other notebooks, so to leave this out, pass it with -n"
    elif old.max_score != new.max_score:
        yield "the notebook's points have changed"
    elif old.automatic != new.automatic:
        yield "the tests now give another result"
    if old.by_hand != new.by_hand:
        yield "it was marked by hand"
    if grade.unmarked:
        yield "a written answer is to be marked"
    if grade.quiz.is_unmarked:
        yield "the quiz is to be marked"
    elif old.quiz != new.quiz or (grade.quiz.points and old.score is None):
        yield f"the quiz gives {written(new.quiz)}"
    if old.adjustment != new.adjustment:
        yield f"the adjustment is {new.adjustment:+g}" if new.adjustment else "it has no adjustment"
    (was_late, old_penalty), (late, penalty) = old.late, new.late
    if penalty != old_penalty and (was_late != late or not other_work):
        yield f"the late penalty is {penalty:g}" if late else "it is no longer late"


def _sentence(reasons: Iterator[str]) -> str:
    return f"Because {'; '.join(reasons) or 'the hand-ins have changed'}."
