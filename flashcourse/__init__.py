"""What the FlashCourse notebooks import: checks, probes, plots and data."""

import sys

from flashcourse.core.lazy import submodules
from flashcourse.core.version import __version__ as __version__

__getattr__ = submodules(__name__)


def begin(language: str = "en") -> None:
    """Add the course's magics and verdicts to the running notebook. Outside one, do nothing.

    The checks and the plots then speak `language`, as far as the course has been translated into it.
    """
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is not None:
        from flashcourse.frontend import languages
        from flashcourse.lesson import install

        languages.speak(language)
        install(shell)
