"""How often `flashgrade similar` pairs right answers that are not copies.

    python -m tests.answers | python -m benchmarks.similarity

Two answers count as independent if they are in different modules of tests/answers/, or if one is the
reference. Within a module most are edits of one another, so those pairs are counted apart.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from autograder.reports.similarity.pairs import MIN_TOKENS, REFERENCE, matches
from autograder.reports.similarity.shapes import shape
from benchmarks import lessons
from benchmarks.answers import Answer, from_stdin

# These are written as edits of the reference.
FROM_THE_REFERENCE = (
    "kernels_forward.uneven_tiles",
    "kernels_forward.asks_for_the_interpreter",
    "kernels_production.",
    "drills.",
    "serving.",
    "tuning.",
    REFERENCE,
)


def right_answers(answers: Sequence[Answer]) -> dict[str, dict[str, str]]:
    """By exercise, then by "module.name"."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for answer in answers:
        if answer.is_right:
            found[answer.exercise][f"{answer.module}.{answer.name}"] = answer.source
    return found


def pairs(answers: Sequence[Answer]) -> Iterator[tuple[str, bool, bool, bool]]:
    """Each pair's names, and whether it is independent, long enough to be compared, and listed."""
    for exercise, own in right_answers(answers).items():
        reference = lessons.assignment_of(exercise).exercises[exercise].source
        listed = {frozenset(match[:2]) for match in matches(own, reference)}
        long = {
            n
            for n, s in (own | {REFERENCE: reference}).items()
            if len(shape(s, reference)) >= MIN_TOKENS
        }
        for a, b in itertools.combinations([*own, REFERENCE], 2):
            edits = all(name.startswith(FROM_THE_REFERENCE) for name in (a, b))
            related = edits or a.split(".")[0] == b.split(".")[0]
            yield f"{exercise}: {a}, {b}", not related, {a, b} <= long, frozenset((a, b)) in listed


def false_pairs(answers: Sequence[Answer]) -> tuple[int, list[str]]:
    """How many independent pairs there are, and those of them that are listed."""
    independent = [(name, listed) for name, apart, _, listed in pairs(answers) if apart]
    return len(independent), [name for name, listed in independent if listed]


if __name__ == "__main__":
    found = list(pairs(from_stdin()))
    for label, wanted in (("Independent", True), ("Related", False)):
        own = [pair for pair in found if pair[1] == wanted]
        listed = [name for name, *_, is_listed in own if is_listed]
        print(
            f"{label}: {len(own)} pairs, {sum(p[2] for p in own)} long enough, {len(listed)} listed"
        )
        print(*(f"  {name}" for name in listed), sep="\n")
