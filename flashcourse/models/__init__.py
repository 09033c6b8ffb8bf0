"""Language models whose attention can be replaced by the student's."""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
