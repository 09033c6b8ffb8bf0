"""The pairs of answers that are worth a look."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from autograder.course.folder import Course
from autograder.formats import storage
from autograder.grading import versions
from autograder.grading.grades import Grade
from autograder.reports.similarity.fingerprints import Fingerprint, fingerprint
from autograder.reports.similarity.nearness import REFERENCE, Linked, close_pairs, similarity
from flashcourse.notebook.assignment import Assignment

# Right answers of a few lines are alike by nature. This is about ten lines of NumPy.
MIN_OPERATIONS = 45
# A kernel spends many more on addresses and masks, which all right answers share.
MIN_KERNEL_OPERATIONS = 75
MIN_SIMILARITY = 0.95
# A notebook's short answers are compared as one. So many of them are evidence by themselves.
MIN_SHORT_ANSWERS = 3

Answers = Mapping[str, str]
"""One student's code for a notebook, by exercise."""


class Pair(NamedTuple):
    a: str
    b: str
    notebook: str
    similarities: dict[str, float]
    """By exercise: one long answer, or all of the notebook's short answers."""
    similarity: float
    needs_support: bool
    """So little code can match by chance. It counts only between students who match elsewhere."""


def answer_of(grade: Grade, exercise: str) -> str:
    return "\n".join(piece.text for piece in grade.result.code if exercise in piece.graded)


def _joined(fingerprints: Mapping[str, Fingerprint]) -> Fingerprint:
    return tuple(f"{name}: {operation}" for name, own in fingerprints.items() for operation in own)


def least_operations(assignment: Assignment) -> int:
    """For one of this notebook's answers to count as long."""
    has_kernels = any("import triton" in cell for cell in assignment.given.values())
    return MIN_KERNEL_OPERATIONS if has_kernels else MIN_OPERATIONS


def in_notebook(assignment: Assignment, answers: Mapping[str, Answers]) -> Iterator[Pair]:
    """`answers` is by student."""
    least = least_operations(assignment)
    references = {name: exercise.source for name, exercise in assignment.exercises.items()}
    fingerprints = {
        who: {name: fingerprint(own.get(name, ""), source) for name, source in references.items()}
        for who, own in {**answers, REFERENCE: references}.items()
    }
    for name in references:
        long = {s: fingerprints[s][name] for s in answers if len(fingerprints[s][name]) >= least}
        for (a, b), score in close_pairs(
            long, fingerprints[REFERENCE][name], MIN_SIMILARITY
        ).items():
            yield Pair(a, b, assignment.name, {name: score}, score, needs_support=False)

    with_points = [name for name, exercise in assignment.exercises.items() if not exercise.is_drill]
    short = [name for name in with_points if 0 < len(fingerprints[REFERENCE][name]) < least]
    started = {who: {n: own[n] for n in short if own[n]} for who, own in fingerprints.items()}
    joined = {s: _joined(started[s]) for s in answers if len(started[s]) > 1}
    model = _joined(started[REFERENCE])
    for (a, b), score in close_pairs(joined, model, MIN_SIMILARITY).items():
        each = {
            n: similarity(own, started[b][n]) for n, own in started[a].items() if n in started[b]
        }
        size = min(len(joined[a]), len(joined.get(b, model)))
        is_little = size < least or len(each) < MIN_SHORT_ANSWERS
        yield Pair(a, b, assignment.name, each, score, needs_support=is_little)


def supported(pairs: Sequence[Pair]) -> list[Pair]:
    linked = Linked((pair.a, pair.b) for pair in pairs if not pair.needs_support)
    return [pair for pair in pairs if pair.b in linked.with_(pair.a)]


def find(course: Course, grades: Sequence[Grade]) -> list[Pair]:
    """The closest first. Members of one group are no pair."""
    stored, cache, pairs = storage.load_cache(course.cache("similar")), {}, []
    for name, assignment in course.assignments.items():
        own = {s.student: s for s in grades if s.notebook == name}
        work = [(student, s.result.digest) for student, s in own.items()]
        key = storage.digest((work, assignment.exercises, versions.of_grader()))
        if key in stored:
            cache[key] = [Pair(*fields) for fields in stored[key]]
        else:
            answers = {
                k: {e: answer_of(s, e) for e in assignment.exercises} for k, s in own.items()
            }
            cache[key] = list(in_notebook(assignment, answers))
        pairs += [pair for pair in cache[key] if pair.b not in own[pair.a].submission.partners]
    if cache.keys() != stored.keys() - {"seal"}:
        storage.save_cache(course.cache("similar"), cache)
    return sorted(
        supported(pairs),
        key=lambda p: (-p.similarity, p.b != REFERENCE, p.a, p.b, p.notebook, list(p.similarities)),
    )


def as_json(pairs: Sequence[Pair]) -> list[dict[str, str | float]]:
    """A row for each two answers."""
    rows = {
        (pair.a, pair.b, exercise): score
        for pair in pairs
        for exercise, score in pair.similarities.items()
    }
    return [{"a": a, "b": b, "exercise": e, "similarity": s} for (a, b, e), s in rows.items()]
