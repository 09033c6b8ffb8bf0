"""Checks of notebook 14: one kernel for a serving step, and the features that are added to it."""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
