"""Checks of notebook 15: inputs that expose a bug, kernels that fix it, and the reader's own tests."""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
