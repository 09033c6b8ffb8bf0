"""The pairs of answers that are worth a look."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import Indel

from autograder.course.folder import Course
from autograder.formats import storage
from autograder.grading import versions
from autograder.grading.grades import Grade
from autograder.reports.similarity.shapes import Shape, shape

REFERENCE = "reference"
# Right answers of a few lines are alike by nature. This is about ten lines of NumPy.
MIN_TOKENS = 100
MAX_TOKENS = 10_000
MIN_SIMILARITY = 0.92
# So that an answer which goes round a whole class does not make a pair of every two students.
NEAREST = 10


class Pair(NamedTuple):
    a: str
    b: str
    exercise: str
    similarity: float


def answer_of(grade: Grade, exercise: str) -> str:
    return "\n".join(piece.text for piece in grade.result.code if exercise in piece.graded)


def matches(answers: Mapping[str, str], reference: str) -> Iterator[tuple[str, str, float]]:
    """Similarity is the share of two answers' tokens that they have in common, in order."""
    letters: dict[str, str] = {}

    @functools.cache
    def spelt(tokens: Shape) -> str:
        return "".join(
            letters.setdefault(t, chr(len(letters) % 0xD800)) for t in tokens[:MAX_TOKENS]
        )

    holders = defaultdict(list)
    for student, source in sorted(answers.items()):
        if len(tokens := shape(source, reference)) >= MIN_TOKENS:
            holders[spelt(tokens)].append(student)
    texts, model = list(holders), spelt(shape(reference, reference))
    found: dict[tuple[str, str], float] = {}
    for text, students in holders.items():
        if (score := Indel.normalized_similarity(text, model)) >= MIN_SIMILARITY:
            found |= {(student, REFERENCE): score for student in students}
        close = process.extract(
            text,
            texts,
            scorer=Indel.normalized_similarity,
            score_cutoff=MIN_SIMILARITY,
            limit=NEAREST,
        )
        nearest = [(other, score) for its, score, _ in close for other in holders[its][:NEAREST]]
        for student in students:
            for other, score in nearest[:NEAREST]:
                if other != student:
                    found[min(student, other), max(student, other)] = score
    return ((a, b, round(score, 3)) for (a, b), score in found.items())


def find(course: Course, grades: Sequence[Grade]) -> list[Pair]:
    """The closest first. Members of one group are no pair."""
    stored, cache, pairs = storage.load_cache(course.cache("similar")), {}, []
    for name, assignment in course.assignments.items():
        own = {s.student: s for s in grades if s.notebook == name}
        work = [(student, s.result.digest) for student, s in own.items()]
        key = storage.digest((work, assignment.exercises, versions.of_grader()))
        cache[key] = (
            stored[key]
            if key in stored
            else [
                (a, b, exercise, score)
                for exercise, asked in assignment.exercises.items()
                for a, b, score in matches(
                    {k: answer_of(s, exercise) for k, s in own.items()}, asked.source
                )
            ]
        )
        pairs += [Pair(*p) for p in cache[key] if p[1] not in own[p[0]].submission.partners]
    if cache.keys() != stored.keys() - {"seal"}:
        storage.save_cache(course.cache("similar"), cache)
    return sorted(
        pairs,
        key=lambda pair: (-pair.similarity, pair.b != REFERENCE, pair.a, pair.b, pair.exercise),
    )
