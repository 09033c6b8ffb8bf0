"""One line is changed: on which of these calls does the code now go wrong?"""

import itertools
import math
import random
from collections.abc import Callable, Sequence

from autograder.quiz import edits
from autograder.quiz.calls import Call
from autograder.quiz.paper import Kind, Question
from autograder.quiz.running import Outcome, Runner

OPTIONS = 4
LETTERS = "ABCD"
MAX_LINE = 200
# A call is said to stay right only if it does on this many draws of its numbers.
_DRAWS = {"numpy": 24, "torch": 6, "triton": 3}
_TRIES = {"numpy": 80, "torch": 40, "triton": 30}


def ask(
    runner: Runner,
    calls: Sequence[Call],
    lines: Sequence[int],
    may_print: Callable[[str], bool],
    rng: random.Random,
) -> Question | None:
    """About the first change, in a random order, that spoils some of the calls and not the others."""
    program = runner.program
    changes = [(line, text) for line in lines for text in edits.of_line(program, line)]
    rng.shuffle(changes)
    changes.sort(key=lambda change: not program.is_own(change[0]))
    usable = (change for change in changes if len(change[1]) <= MAX_LINE and may_print(change[1]))
    for line, text in itertools.islice(usable, _TRIES[runner.subject.library]):
        source = program.with_line(line, text)
        wrong = {c.text: runner.differs(runner.original(c), runner.run(source, c)) for c in calls}
        if not {True, False} <= set(wrong.values()):
            continue
        found = {c.text: e for c in calls if (e := _effect(runner, source, c)) is not None}
        spoilt = [call for call in calls if found.get(call.text)]
        spared = [call for call in calls if found.get(call.text) == ""]
        counts = [n for n in range(1, OPTIONS) if n <= len(spoilt) and OPTIONS - n <= len(spared)]
        if not counts:
            continue
        count = rng.choice(counts)
        options = rng.sample(spoilt, count) + rng.sample(spared, OPTIONS - count)
        rng.shuffle(options)
        effects = {letter: found[c.text] for letter, c in zip(LETTERS, options, strict=True)}
        return _question(runner, line, text, options, effects, _pattern(spoilt, spared))
    return None


def _effect(runner: Runner, source: str, call: Call) -> str | None:
    """How the call goes wrong, in words. Empty if it stays right, and None if that is uncertain."""
    unsure = False
    for draw in range(_DRAWS[runner.subject.library] if call.is_drawn else 1):
        original, changed = runner.original(call, draw), runner.run(source, call, draw)
        differs = runner.differs(original, changed)
        if differs or not draw:  # memory that was never written must not decide it
            other = runner.run(source, call, draw, math.nan)
            if runner.differs(original, other) != differs:
                return None
        if differs:
            return _in_words(original, changed, call)
        unsure |= differs is None
    return None if unsure else ""


def _in_words(original: Outcome, changed: Outcome, call: Call) -> str:
    if changed.raised == "OutOfBounds":
        return "it reads or writes outside a tensor"
    if changed.raised:
        return f"it raises {changed.raised}"
    if call.is_drawn or any(array.size > 1 for array in (*original.result, *changed.result)):
        return "the result is different"
    new, old = (", ".join(f"{x.item():.4g}" for x in o.result) for o in (changed, original))
    return f"it returns {new} in place of {old}"


def _pattern(spoilt: Sequence[Call], spared: Sequence[Call]) -> str:
    """One or two traits that all the spoilt calls have, and none of the others."""
    shared = [trait for trait in spoilt[0].traits if all(call.traits[trait] for call in spoilt)]
    for traits in (*itertools.combinations(shared, 1), *itertools.combinations(shared, 2)):
        if not any(all(call.traits[trait] for trait in traits) for call in spared):
            return f"Of the calls that were tried, it goes wrong where {' and '.join(traits)}. "
    return ""


def _question(
    runner: Runner,
    line: int,
    text: str,
    options: Sequence[Call],
    effects: dict[str, str],
    pattern: str,
) -> Question:
    program, subject = runner.program, runner.subject
    faults = "a different result (apart from rounding) or an error"
    if subject.library == "triton":
        faults = "a different result (apart from rounding), an error or an access outside a tensor"
    wrong = [letter for letter, effect in effects.items() if effect]
    right = next(letter for letter, effect in effects.items() if not effect)
    each = " ".join(f"{k}: {effect or 'the result is the same'}." for k, effect in effects.items())
    return Question(
        Kind.CHANGE,
        f"For this question only, line {line} of your answer to `{program.exercise}` is changed "
        "to the line below. On which of these calls can it now go wrong? Tick all that can.",
        key=", ".join(wrong),
        reason=f"The line was `{program.lines[line].strip()}`. {pattern}{each}",
        follow_up=f"Why does the change do no harm in {right}? What first goes wrong in {wrong[0]}?",
        exercise=program.exercise,
        line=line,
        given=(text,),
        options=tuple(call.text for call in options),
        note=f"{subject.inputs} Going wrong means {faults}.".strip(),
    )
