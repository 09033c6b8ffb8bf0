"""The engine behind every check: one spec, one runner, and the rules for marks. It knows no topic."""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
