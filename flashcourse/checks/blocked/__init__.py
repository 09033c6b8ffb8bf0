"""What the checks of the blocked forward and backward passes share, in notebooks 03 and 04."""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
