"""What a quiz adds to a score. Its marks belong to the student, whichever of their work counts."""

from dataclasses import dataclass

from autograder.course.decisions import Decisions, QuizMark, QuizPoints
from autograder.course.listed import Key
from autograder.grading.people import People


@dataclass(frozen=True)
class Quiz:
    points: float = 0
    """What a paper with full marks is worth. With none, the quiz changes no score."""
    mark: QuizMark | None = None

    @property
    def is_unmarked(self) -> bool:
        return bool(self.points) and self.mark is None

    @property
    def earned(self) -> float:
        return self.points * self.mark.mark / self.mark.out_of if self.mark else 0


class Quizzes:
    def __init__(self, decisions: Decisions, people: People) -> None:
        self.worth = {made.notebook: made for made in decisions.of(QuizPoints)}
        self.marks = {
            (people.student(made.student) or made.student, made.notebook): made
            for made in decisions.of(QuizMark)
        }

    def points(self, notebook: str) -> float:
        return self.worth[notebook].points if notebook in self.worth else 0

    def of(self, key: Key) -> Quiz:
        return Quiz(self.points(key[1]), self.marks.get(key))
