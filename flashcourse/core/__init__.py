"""Verdicts, and calling an answer. Everything else builds on this, and it needs only NumPy."""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
