"""How often `flashgrade similar` pairs right answers that are not copies, and finds those that are.

    python -m tests.answers | python -m benchmarks.similarity

Two answers count as independent if they are in different modules of tests/answers/, or if one is the
reference. Within a module most are edits of one another, so those pairs are counted apart.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from autograder.reports.similarity.fingerprints import fingerprint
from autograder.reports.similarity.nearness import REFERENCE
from autograder.reports.similarity.pairs import in_notebook, least_operations
from benchmarks import lessons
from benchmarks.answers import Answer, from_stdin
from benchmarks.disguises import DISGUISES, disguised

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


def _listed(exercise: str, sources: Mapping[str, str]) -> set[frozenset[str]]:
    answers = {name: {exercise: source} for name, source in sources.items()}
    return {frozenset(p[:2]) for p in in_notebook(lessons.assignment_of(exercise), answers)}


def _long(exercise: str, own: Mapping[str, str]) -> dict[str, str]:
    """Those that are long enough to be compared alone, the reference included."""
    home = lessons.assignment_of(exercise)
    reference, least = home.exercises[exercise].source, least_operations(home)
    sources = {**own, REFERENCE: reference}
    return {n: s for n, s in sources.items() if len(fingerprint(s, reference)) >= least}


def pairs(answers: Sequence[Answer]) -> Iterator[tuple[str, bool, bool, bool]]:
    """Each pair's names, and whether it is independent, long enough to be compared, and listed."""
    for exercise, own in right_answers(answers).items():
        listed, long = _listed(exercise, own), set(_long(exercise, own))
        for a, b in itertools.combinations([*own, REFERENCE], 2):
            edits = all(name.startswith(FROM_THE_REFERENCE) for name in (a, b))
            related = edits or a.split(".")[0] == b.split(".")[0]
            yield f"{exercise}: {a}, {b}", not related, {a, b} <= long, frozenset((a, b)) in listed


def false_pairs(answers: Sequence[Answer]) -> tuple[int, list[str]]:
    """How many independent pairs there are, and those of them that are listed."""
    independent = [(name, listed) for name, apart, _, listed in pairs(answers) if apart]
    return len(independent), [name for name, listed in independent if listed]


def copies_found(answers: Sequence[Answer], disguise: str) -> dict[str, bool]:
    """For each long answer, whether it is paired with a disguised copy of itself."""
    return {
        f"{exercise}: {name}": frozenset("ab")
        in _listed(exercise, {"a": source, "b": disguised(source, disguise)})
        for exercise, own in right_answers(answers).items()
        for name, source in _long(exercise, own).items()
    }


def main(answers: Sequence[Answer]) -> None:
    found = list(pairs(answers))
    for label, wanted in (("Independent", True), ("Related", False)):
        own = [pair for pair in found if pair[1] == wanted]
        listed = [name for name, *_, is_listed in own if is_listed]
        print(
            f"{label}: {len(own)} pairs, {sum(p[2] for p in own)} long enough, {len(listed)} listed"
        )
        print(*(f"  {name}" for name in listed), sep="\n")
    for disguise in DISGUISES:
        copies = copies_found(answers, disguise)
        print(f"Copies, {disguise}: {sum(copies.values())} of {len(copies)} listed")


if __name__ == "__main__":
    main(from_stdin())
