"""What is the shape, or the value, of a variable when a line has run for the n-th time?"""

import ast
import functools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from autograder.quiz import dependence
from autograder.quiz.calls import Call
from autograder.quiz.paper import Kind, Question
from autograder.quiz.program import Program
from autograder.quiz.running import Note, Runner
from flashcourse.probes.rerunning import NOTE

# What a pencil can do in two minutes.
MAX_ENTRIES = 3
MAX_WHOLE = 2500
MAX_DENOMINATOR = 16
MAX_COUNT = {True: 4, False: 2}  # by whether the call gives only shapes
RESULT = "return"
_TIMES = ("first", "second", "third", "fourth")
_MAKERS = ("zeros", "ones", "empty", "full")


class _Fact(NamedTuple):
    note: Note
    asked: str
    key: str

    @property
    def place(self) -> tuple[object, ...]:
        return *self.note[:4], self.asked


def ask(
    runner: Runner,
    call: Call,
    lines: Sequence[int],
    blanked: int,
    others: Sequence[Question],
    rng: random.Random,
) -> Question | None:
    """About one of `lines` that can be followed without the `blanked` line, and unlike the `others`."""
    program = runner.program
    source = _with_notes(program)
    # A fact holds for other numbers, where they are drawn, and whatever unwritten memory holds.
    draws = range(3) if call.is_drawn else range(1)
    runs = [(draw, 0.0) for draw in draws] + [(0, math.nan)]
    seen = []
    for draw, fill in runs:
        outcome = runner.run(source, call, draw, fill)
        if runner.differs(runner.original(call, draw), outcome) is not False:
            return None
        notes = [note for note in outcome.notes if note.line in lines]
        notes = [
            note
            for note in notes
            if not note.program or outcome.launched.count(program.function_of(note.line)) == 1
        ]
        seen.append({f.place: f for note in notes for f in _facts(program, note, call)})
    facts = [
        fact
        for place, fact in seen[0].items()
        if all(place in other and other[place].key == fact.key for other in seen)
    ]
    by_place = {fact.place: fact for fact in facts}
    worth = {f.place: _worth(program, f, _history(f, by_place)) + 2 * rng.random() for f in facts}
    needed_for = functools.cache(functools.partial(dependence.needed_for, program))
    for fact in sorted(facts, key=lambda fact: -worth[fact.place]):
        sort = fact.asked.partition("`")[0]
        if any(fact.key == q.key or (call.is_drawn and sort in q.text) for q in others):
            continue
        if blanked not in needed_for(fact.note.line):
            return _question(runner, call, fact, _history(fact, by_place), outcome.notes)
    return None


def _with_notes(program: Program) -> str:
    lines = dict(program.lines)
    for line, statement in program.statements.items():
        indent = " " * statement.col_offset
        if isinstance(statement, ast.Assign | ast.AugAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            nodes = [node for target in targets for node in getattr(target, "elts", [target])]
            for name in dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name)):
                lines[line] += f"\n{indent}{NOTE}({line}, {name!r}, {name})"
        elif isinstance(statement, ast.Return) and statement.value:
            value = ast.unparse(statement.value)
            lines[line] = f"{indent}return {NOTE}({line}, {RESULT!r}, ({value}))"
    return "\n".join(lines.values())


def _facts(program: Program, note: Note, call: Call) -> Iterator[_Fact]:
    if note.count > MAX_COUNT[call.is_drawn] or note.name == "_":
        return
    what = "the returned value" if note.name == RESULT else f"`{note.name}`"
    entries = note.entries
    if call.is_drawn and note.shape:
        yield _Fact(note, f"What is the shape of {what}?", str(note.shape))
    if entries is None or not entries.size or (call.is_drawn and entries.dtype.kind == "f"):
        return
    if entries.dtype.kind == "b":
        if entries.size > 1:
            yield _Fact(note, f"How many entries of {what} are True?", str(entries.sum()))
    elif entries.size <= MAX_ENTRIES:
        if all(texts := [by_hand(float(x)) for x in entries.flat]):
            one = f"What is the one entry of {what}?" if entries.ndim else f"What is {what}?"
            question = one if len(texts) == 1 else f"What are the entries of {what}?"
            yield _Fact(note, question, ", ".join(texts))
    elif entries.dtype.kind != "f" and (largest := by_hand(float(entries.max()))):
        yield _Fact(note, f"What is the largest entry of {what}?", largest)


def by_hand(x: float) -> str:
    """As a small whole number, fraction or logarithm. Empty if it is none of these."""
    if not abs(x) <= MAX_WHOLE:
        return ""
    fraction = Fraction(x).limit_denominator(MAX_DENOMINATOR)
    if abs(x - fraction) < 1e-9 and (fraction.denominator == 1 or abs(fraction.numerator) < 200):
        return str(fraction)
    if abs(x) < 3 and abs(abs(x) - math.log(whole := round(math.exp(abs(x))))) < 1e-9:
        return f"ln {whole}" if x > 0 else f"-ln {whole}"
    return ""


def _worth(program: Program, fact: _Fact, earlier: Sequence[_Fact]) -> float:
    """Higher for what takes more understanding: the student's own line, in a later iteration."""
    note, statement = fact.note, program.statements[fact.note.line]
    value = getattr(statement, "value", None)
    is_plain = isinstance(value, ast.Name | ast.Constant | ast.UnaryOp) or any(
        f".{maker}" in program.lines[note.line] for maker in _MAKERS
    )
    has_changed = any(other.key != fact.key for other in earlier)
    is_float = note.entries is not None and note.entries.dtype.kind == "f"
    return (
        3 * program.is_own(note.line)
        + 1.5 * (note.count > 1)
        + 1.0 * has_changed
        + 1.0 * any(note.program)
        + 1.5 * (is_float and "shape" not in fact.asked)
        + 0.5 * (len(note.shape or ()) > 1)
        - 4.0 * is_plain
        - 2.0 * (fact.key in ("0", "1"))
    )


def _history(fact: _Fact, facts: Mapping[tuple[object, ...], _Fact]) -> list[_Fact]:
    """The same question, at the line's earlier runs."""
    places = ((*fact.note[:3], count, fact.asked) for count in range(1, fact.note.count))
    return [facts[place] for place in places if place in facts]


def _operands(program: Program, note: Note, notes: Sequence[Note], call: Call) -> list[str]:
    """What the line's variables held before it ran, where a note of that cannot be out of date."""
    names, function = dependence.only_assigned(program, note.line), program.function_of(note.line)
    held = {}
    for earlier in notes:
        if (earlier.line, *earlier[2:4]) == (note.line, *note[2:4]):
            break
        is_here = earlier.program == note.program and program.function_of(earlier.line) == function
        if is_here and earlier.name in names:
            held[earlier.name] = _described(earlier, call)
    return [f"`{name}` {text}" for name, text in held.items() if text]


def _described(note: Note, call: Call) -> str:
    entries = note.entries if note.entries is not None else np.zeros(0)
    is_given = not call.is_drawn or entries.dtype.kind != "f"
    if is_given and 0 < entries.size <= MAX_ENTRIES:
        return "was " + ", ".join(by_hand(float(x)) or f"{x:.4g}" for x in entries.flat)
    return f"had shape {note.shape}" if note.shape else ""


def _question(
    runner: Runner, call: Call, fact: _Fact, earlier: Sequence[_Fact], notes: Sequence[Note]
) -> Question:
    program, note = runner.program, fact.note
    repeats = any(other[:3] == note[:3] and other.count > 1 for other in notes)
    when = f"line {note.line} has just run"
    if repeats or program.in_loop(note.line):
        when += f" for the {_TIMES[note.count - 1]} time"
    if note.program:
        when = f"In the program whose ids on axes 0, 1 and 2 are {note.program}, {when}"
    reason = f"Line {note.line} is `{program.lines[note.line].strip()}`."
    if operands := _operands(program, note, notes, call):
        reason += f" Before it ran, {'; '.join(operands)}."
    if earlier:
        reason += f" Its earlier runs gave: {'; '.join(other.key for other in earlier)}."
    hint = runner.subject.inputs if call.is_drawn else ""
    if "ln " in call.text:
        hint = "ln is the natural logarithm, so exp(ln 6 − ln 7) = 6/7. Use fractions and ln."
    what = "the result" if note.name == RESULT else f"`{note.name}`"
    return Question(
        Kind.TRACE,
        f"`{program.exercise}` is called as below. {when[0].upper()}{when[1:]}. {fact.asked}",
        key=fact.key,
        reason=reason,
        follow_up=f"What does {what} stand for here? Which of the inputs does it depend on?",
        exercise=program.exercise,
        line=note.line,
        given=(call.text,),
        note=hint,
    )
