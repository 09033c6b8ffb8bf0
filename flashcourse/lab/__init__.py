"""Measure real attention backends, for notebook 07 and `flashcourse bench`.

A sweep needs only torch and NumPy, so that it runs on a GPU machine with nothing else installed.
"""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
