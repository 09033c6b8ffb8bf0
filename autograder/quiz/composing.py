"""Choose one student's questions, so that they fit the paper and none gives away another's key."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from autograder.quiz import blanks, changes, costs, dependence, layout, program, screening, traces
from autograder.quiz.blanks import Blank
from autograder.quiz.calls import Call
from autograder.quiz.paper import QUESTIONS, Kind, Listing, Paper, Question
from autograder.quiz.program import Unfit
from autograder.quiz.running import Runner, Worker
from autograder.quiz.subjects import SUBJECTS
from flashcourse.notebook.assignment import Assignment
from flashcourse.notebook.picking import Piece
from flashcourse.running.spawning import Launch

MAX_BLANKS_TRIED = 6


@dataclass(frozen=True)
class Order:
    """All that a paper is made from."""

    student: str
    name: str
    seed: bytes
    assignment: Assignment
    handin: str = ""
    pieces: tuple[Piece, ...] = ()
    working: tuple[str, ...] = ()
    """The exercises that may be asked about."""


@dataclass(frozen=True, eq=False)
class _Answer:
    runner: Runner
    calls: list[Call]
    shown: list[int]
    left_out: tuple[str, ...]
    weight: float

    @property
    def name(self) -> str:
        return self.runner.program.exercise

    @property
    def texts(self) -> list[str]:
        return [self.runner.program.lines[line] for line in self.shown]


class _Dropped(Exception):
    """An answer turned out to be unfit, so the paper is begun again without it."""


@dataclass
class _Draft:
    answers: Sequence[_Answer]
    rng: random.Random
    blank: Blank | None = None
    questions: list[Question] = field(default_factory=list)

    @property
    def printed(self) -> list[_Answer]:
        return [a for a in self.answers if any(q.exercise == a.name for q in self.questions)]

    def may_print(self, code: str) -> bool:
        return not (self.blank and self.blank.is_revealed_by(code))

    def _may_add(self, answer: _Answer) -> bool:
        if answer in self.printed:
            return True
        if self.blank and answer.runner.subject.reveals == self.blank.question.exercise:
            return False
        height = sum(layout.rows(a.texts) for a in (*self.printed, answer))
        return height <= layout.ROWS and all(map(self.may_print, answer.texts))

    def blanked_line(self, answer: _Answer) -> int:
        """0 if this answer has none."""
        blanked = (q for q in self.questions if q.kind is Kind.BLANK and q.exercise == answer.name)
        return next((question.line for question in blanked), 0)

    def free_lines(self, answer: _Answer) -> list[int]:
        taken = {q.line for q in self.questions if q.exercise == answer.name}
        return [n for n in answer.shown if n in answer.runner.program.statements and n not in taken]

    def add(self, ask: Callable[["_Draft", _Answer], Question | None]) -> None:
        """Answers get questions in proportion to their points."""

        def claim(answer: _Answer) -> float:
            return answer.weight / (1 + sum(q.exercise == answer.name for q in self.questions))

        for answer in sorted(filter(self._may_add, self.answers), key=claim, reverse=True):
            with _blaming(answer):
                question = ask(self, answer)
            if question:
                self.questions.append(question)
                return


@contextlib.contextmanager
def _blaming(answer: _Answer) -> Iterator[None]:
    try:
        yield
    except Unfit as reason:
        raise _Dropped(answer, str(reason)) from None


def _trace(draft: _Draft, answer: _Answer) -> Question | None:
    """By turns on given numbers and on shapes alone, where the exercise has both."""
    subject = answer.runner.subject
    calls = [subject.worked(draft.rng)] if subject.worked else []
    calls += [call for call in answer.calls[:1] if call.is_drawn]
    others = [q for q in draft.questions if q.kind is Kind.TRACE and q.exercise == answer.name]
    if others:
        calls = [call for call in calls if call.is_drawn]
    lines, blanked = draft.free_lines(answer), draft.blanked_line(answer)
    asked = (traces.ask(answer.runner, c, lines, blanked, others, draft.rng) for c in calls)
    return next(filter(None, asked), None)


def _change(draft: _Draft, answer: _Answer) -> Question | None:
    """Not in a line that the blanked one reads from: the paper would not show what that leads to."""
    hidden = dependence.read_by(answer.runner.program, draft.blanked_line(answer))
    lines = [line for line in draft.free_lines(answer) if line not in hidden]
    return changes.ask(answer.runner, answer.calls, lines, draft.may_print, draft.rng)


def _best_draft(answers: Sequence[_Answer], seed: bytes) -> _Draft:
    """A blank bars the questions that need its line, so several are tried."""
    rng, drafts = random.Random(seed), []

    def with_blank(blank: Blank | None) -> _Draft:
        draft = _Draft(answers, rng, blank, [blank.question] if blank else [])
        for ask in (_change, _trace, _trace):
            draft.add(ask)
        return draft

    for answer in sorted(answers, key=lambda answer: -answer.weight):
        with _blaming(answer):
            found = blanks.candidates(answer.runner, answer.calls, answer.shown, rng)
            for blank in itertools.islice(found, MAX_BLANKS_TRIED):
                drafts.append(draft := with_blank(blank))
                if len({question.kind for question in draft.questions}) == len(Kind) - 1:
                    return draft
    drafts.append(with_blank(None))
    return max(drafts, key=lambda d: (len({q.kind for q in d.questions}), len(d.questions)))


def _answer(order: Order, name: str, worker: Worker) -> _Answer:
    rng, exercise = random.Random(order.seed + name.encode()), order.assignment.exercises[name]
    try:
        code = program.of(exercise, order.pieces)
        screening.check(code)
    except (SyntaxError, RecursionError, KeyError):
        raise Unfit("cannot be read as plain definitions") from None
    subject = SUBJECTS[name]
    weight = (exercise.points or 0.5) * rng.uniform(0.6, 1)
    calls = subject.calls_for(code, rng)
    return _Answer(Runner(worker, code, subject), calls, *layout.shown(code, rng), weight)


def _listing(answer: _Answer, blank: Blank | None) -> Listing:
    lines = dict(zip(answer.shown, answer.texts, strict=True))
    if blank and blank.question.exercise == answer.name:
        lines[blank.question.line] = blank.printed
    return Listing(answer.name, answer.runner.subject.purpose, (*lines.items(),), answer.left_out)


def compose(order: Order, launch: Launch) -> Paper:
    """Cost formulas take the place of the questions that the code does not give."""
    answers, passed_over = [], []
    with contextlib.closing(Worker(launch)) as worker:
        for name in (name for name in order.working if name in SUBJECTS):
            try:
                answers.append(_answer(order, name, worker))
            except Unfit as reason:
                passed_over.append(f"`{name}` {reason}")
        while True:
            try:
                draft = _best_draft(answers, order.seed)
                break
            except _Dropped as dropped:
                answer, why = dropped.args
                answers.remove(answer)
                passed_over.append(f"`{answer.name}` {why}")
    shown, room = [answer.name for answer in draft.printed], QUESTIONS - len(draft.questions)
    formulas = costs.ask(order.assignment.name, room, shown, random.Random(order.seed + b"costs"))
    questions = sorted([*draft.questions, *formulas], key=lambda q: list(Kind).index(q.kind))
    listings = tuple(_listing(answer, draft.blank) for answer in draft.printed)
    return Paper(order.student, order.name, listings, (*questions,), order.handin, (*passed_over,))
