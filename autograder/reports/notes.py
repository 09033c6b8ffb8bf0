"""What is worth saying of a submission, beside its score."""

from collections.abc import Iterator

from autograder.course.decisions import Adjustment, Excuse
from autograder.formats.tables import written
from autograder.formats.words import counted
from autograder.grading.absences import Absence
from autograder.grading.grades import TO_BE_MARKED, Grade
from autograder.grading.quizzes import Quiz
from autograder.lms import systems


def for_instructor(grade: Grade) -> list[str]:
    questions = [doubt.text for doubt in grade.doubts] + [q.text for q in grade.held_by]
    return _tidy([grade.result.problem, *questions, *_for_both(grade)])


def for_student(grade: Grade) -> list[str]:
    """A question or an error of the grader's may quote a hidden test, or a classmate's file."""
    notes = [grade.attempt.problem]
    if grade.result.problem and not grade.attempt.problem:
        notes.append("The tests could not be run. That is not the fault of your work.")
    if grade.is_held:
        notes.append("The score waits for your instructor to settle a question.")
    return _tidy([*notes, *_for_both(grade)])


def for_group(grade: Grade) -> list[str]:
    """Lateness is left out, since it tells of one member's slip days."""
    own = (_lateness(grade), _choice(grade))
    first = "These are the points that the group's work earned. Your own score is in the gradebook."
    return [first, *(note for note in for_student(grade) if note not in own)]


def _tidy(notes: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, notes)))


def _for_both(grade: Grade) -> Iterator[str]:
    submission, shown = grade.submission, grade.attempt.shown
    if grade.unmarked:
        yield f"Still {TO_BE_MARKED}: {', '.join(grade.unmarked)}."
    if grade.unchecked:
        yield f"Not checked here: {', '.join(mark.id for mark in grade.unchecked)}."
    if grade.excuse:
        yield _excused(grade.excuse)
    elif not grade.is_held:
        yield from (_lateness(grade), _choice(grade))
    if not grade.excuse:
        yield from _quiz(grade.quiz)
    yield from map(_adjusted, grade.adjustments)
    yield from submission.notes
    if shown.is_fixed:
        yield f"{shown.handin.file} was replaced by the instructor's fix, and keeps its time."
    if shown.follows:
        yield f"{shown.handin.file} came with no notebook, and was added to {shown.body.file}."
    for file in submission.files:
        beside = file.batch == shown.batch and file.handin.file != shown.handin.file
        if beside and file.passed_over and file.finding.may_be_work:
            yield f"The file {file.handin.file} {file.passed_over}, and was not graded."
    if shown.companions:
        yield f"It was run with these files: {', '.join(shown.companions)}."
    if shown.enclosures:
        names = ", ".join(systems.of(h).own_path(h) for h in shown.enclosures)
        yield f"The marker is also shown these files: {names}."
    if submission.partners:
        yield f"Group work of {', '.join(sorted((grade.student, *submission.partners)))}."
    yield from grade.result.repairs
    if grade.marked.marks:
        yield f"Scored by hand: {', '.join(sorted(grade.marked.marks))}."
    if grade.review:
        yield f"The hand mark is up for review: {', '.join(sorted(grade.review))}."


def of_absence(absence: Absence) -> list[str]:
    if absence.excuse:
        return [_excused(absence.excuse)]
    zero = "The deadline has passed and no work has come in, so it earns 0."
    return [zero, *_quiz(absence.quiz), *map(_adjusted, absence.adjustments)]


def _quiz(quiz: Quiz) -> Iterator[str]:
    if quiz.is_unmarked:
        yield f"The quiz is still {TO_BE_MARKED}."
    elif quiz.points and quiz.mark:
        marks = f"{quiz.mark.mark:g} of {quiz.mark.out_of:g}"
        yield f"The quiz got {marks}, which gives {written(quiz.earned)} of {quiz.points:g} points."


def _excused(excuse: Excuse) -> str:
    text = "This notebook is excused, so it counts in neither the total nor the maximum."
    return f"{text} The reason: {excuse.reason}" if excuse.reason else text


def _adjusted(made: Adjustment) -> str:
    return f"The instructor adjusted the score by {made.points:+g}. The reason: {made.reason}"


def _days(grade: Grade) -> str:
    if (days := grade.late_days) is None:
        return ""
    counts = f" That counts as {counted(days.begun, 'day')}"
    if not days.covered:
        return f"{counts}."
    return f"{counts}, and uses {counted(days.covered, 'slip day')}, which leaves {days.left}."


def _lateness(grade: Grade) -> str:
    handin = grade.attempt.files[0].handin
    if grade.attempt.seconds_late:
        penalty = counted(grade.penalty, "point")
        return (
            f"Handed in {grade.attempt.lateness.in_words}; the penalty is {penalty}.{_days(grade)}"
        )
    if handin.late:
        return (
            f"{systems.of(handin).title.capitalize()} marks it as late, but it counts as in time."
        )
    return ""


def _choice(grade: Grade) -> str:
    attempts, file = grade.attempts.all, grade.attempt.shown.handin.file
    if len(attempts) < 2:
        return ""
    if grade.attempts.chosen_by:
        why = f"the instructor chose {file}"
    elif grade.attempt is attempts[-1]:
        why = f"the latest, {file}, counts"
    elif grade.saves_slip_days:
        why = f"a later one would use slip days and be worth no more, so {file} counts"
    elif attempts[-1].seconds_late > grade.attempt.seconds_late:
        why = f"the latest was late and would be worth less, so {file} counts"
    else:
        why = f"{file} went back to an earlier one, and counts"
    return f"There were {len(attempts)} attempts; {why}."


def arithmetic(grade: Grade) -> str:
    """How the score follows from the points earned."""
    if grade.excuse:
        return f"Excused, so it has no score. It earned {grade.earned:g} of {grade.max_score:g}."
    if grade.score is None:
        return f"No score yet. So far it has earned {grade.earned:g} of {grade.max_score:g}."
    steps = [f"less a late penalty of {grade.penalty:g}"] if grade.penalty else []
    if grade.quiz.points:
        steps.append(f"plus {grade.quiz.earned:g} for the quiz")
    if grade.adjustments:
        steps.append(f"with an adjustment of {grade.adjustment:+g}")
    score = f"{grade.score:g} of {grade.max_score:g}"
    if steps:
        return f"Score: {grade.earned:g} earned, {', '.join(steps)}, is {score}."
    return f"Score: {score}."
