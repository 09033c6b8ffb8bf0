"""What the FlashCourse notebooks import: checks, probes, plots and data."""

import sys

from flashcourse.core.lazy import submodules
from flashcourse.core.version import __version__ as __version__

__getattr__ = submodules(__name__)


def begin() -> None:
    """Add the course's magics and verdicts to the running notebook. Outside one, do nothing."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is not None:
        from flashcourse.lesson import install

        install(shell)
