"""All that the instructor should look at: questions, which wait for an answer, and notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from autograder.course.decisions import Adjustment, Assign, Excuse, Extension, Group
from autograder.course.listed import Key
from autograder.grading import extras
from autograder.grading.accounting import UNEXPLAINED, Item
from autograder.grading.files import SubmittedFile
from autograder.grading.grades import TO_BE_MARKED, Grade
from autograder.grading.questions import Command, Question
from autograder.grading.term import Term
from autograder.lms import systems


def questions(term: Term, grades: Sequence[Grade], items: Sequence[Item]) -> list[Question]:
    waiting = (grade for grade in grades if grade.score is None and not grade.excuse)
    found = [question for grade in waiting for question in _of_work(grade)]
    found += [
        *_of_doubts(grades),
        *_of_quizzes(term, grades),
        *term.loose_ends,
        *_unexplained(items),
    ]
    return sorted(found, key=lambda question: (question.student, question.notebook or ""))


def _of_doubts(grades: Sequence[Grade]) -> Iterator[Question]:
    """One question for all the scores that one answer settles."""
    asked: dict[tuple[str, tuple[Command, ...]], dict[Key, tuple[Command, ...]]] = defaultdict(dict)
    for grade in grades:
        for doubt in grade.doubts:
            holds = asked[doubt.text, doubt.commands]
            holds[grade.key] = (*holds.get(grade.key, ()), *doubt.own_commands)
    for (text, commands), holds in asked.items():
        if len(holds) > 1:
            yield Question(text, commands, holds=holds)
            continue
        ((key, own),) = holds.items()
        verbs = {command[0] for command in own}
        yield Question(text, tuple(c for c in commands if c[0] not in verbs), *key, holds)


def _of_quizzes(term: Term, grades: Sequence[Grade]) -> Iterator[Question]:
    keys = {g.key for g in grades if g.quiz.is_unmarked and not g.excuse} | term.awaiting_quiz
    for notebook in sorted({notebook for _, notebook in keys}):
        holds: dict[Key, tuple[Command, ...]] = {k: () for k in sorted(keys) if k[1] == notebook}
        text = f"The quiz has points, and is {TO_BE_MARKED}. Give 0 to anyone who did not take it."
        yield Question(text, (("import", "SHEET.csv"),), notebook=notebook, holds=holds)


def _of_work(grade: Grade) -> Iterator[Question]:
    """What keeps a score back under every reading."""

    def question(text: str, *commands: Command, to_be_marked: bool = False) -> Question:
        return Question(text, commands, *grade.key, {grade.key: ()}, to_be_marked=to_be_marked)

    handin = grade.attempt.id
    if grade.problem and grade.attempt.problem:
        others = [("count", a.id) for a in grade.attempts.all if not a.problem][-1:]
        file, fix = grade.attempt.shown, ("fix", handin, "FILE.ipynb")
        text = extras.asked(file, grade.problem)
        yield question(text, *extras.commands(file), fix, *others, ("ignore", handin))
    elif grade.problem:
        yield question(f"{grade.problem} Mend the cause, then grade again.", ("grade",))
    for test in grade.unchecked:
        text = f"{test.id} was not checked here. {test.verdict.evidence} Grade on another machine."
        yield question(text, ("grade",), grade.mark_command(test.id))
    reviewed = " ".join(doubt.text for doubt in grade.doubts)
    for cell in (cell for cell in grade.unmarked if f"Review {cell}:" not in reviewed):
        text = f"The answer to {cell} is {TO_BE_MARKED}."
        yield question(text, grade.mark_command(cell), to_be_marked=True)


def _unexplained(items: Sequence[Item]) -> Iterator[Question]:
    for item in (item for item in items if item.why == UNEXPLAINED):
        handin = item.thing.handin if isinstance(item.thing, SubmittedFile) else item.thing
        text = f"{getattr(handin, 'file', 'Something')} came with {item.source}, and {UNEXPLAINED}."
        commands = (("ignore", getattr(handin, "id", "ID")),)
        yield Question(text, commands, item.student, item.notebook)


def notes(term: Term, grades: Sequence[Grade]) -> list[str]:
    """On decisions that may not do what was meant."""
    return [*_idle_decisions(term), *_idle_adjustments(term), *_after_the_choice(grades)]


def _idle_decisions(term: Term) -> Iterator[str]:
    """A decision may come before the hand-in, but may as well hold a slip of the finger."""
    senders = term.submissions.senders.values()
    known = {word for sender in senders for word in (systems.source_of(sender), sender.sender)}
    for entry in term.record.decisions.in_force():
        match entry.decision:
            case Assign(sender=sender) if sender not in known:
                unknown = [sender]
            case (
                Extension(student=student) | Excuse(student=student) | Adjustment(student=student)
            ) if term.people.student(student) is None:
                unknown = [student]
            case Group(students=students):
                unknown = [student for student in students if student in term.people.only_in_groups]
            case _:
                unknown = []
        if unknown:
            yield f"Decision {entry.number} names {', '.join(unknown)}, of whom nothing is known yet."


def _idle_adjustments(term: Term) -> Iterator[str]:
    for key in term.policies.adjustments:
        if key in term.policies.excuses:
            yield f"{', '.join(key)}: the adjustment changes nothing, since the notebook is excused."
        elif key not in term.submissions.by_key and key not in term.absences:
            yield f"{', '.join(key)}: the adjustment waits for work that counts, or for a zero."
    for key in term.policies.quizzes.marks:
        has_score = key in term.submissions.by_key or key in term.absences
        if term.policies.quizzes.of(key).earned and not has_score:
            yield f"{', '.join(key)}: the quiz's points wait for work that counts, or for a zero."


def _after_the_choice(grades: Sequence[Grade]) -> Iterator[str]:
    for grade in grades:
        last = grade.attempts.all[-1]
        if grade.attempts.chosen_by and last is not grade.attempt:
            yield (
                f"{grade.student}, {grade.notebook}: the attempt that you chose counts, "
                f"although {last.shown.handin.file} ({last.id}) came later."
            )
