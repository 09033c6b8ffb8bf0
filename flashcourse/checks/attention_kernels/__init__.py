"""What the checks of Triton attention kernels share, in notebooks 05, 06, 12 and 13."""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
