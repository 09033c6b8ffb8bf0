"""Make `breakpoint()` stop at the student's line.

Jupyter's kernel gives it to debugpy, which does nothing unless the graphical debugger is on.
"""

import os
import sys
from typing import Any


def _stop(*args: Any, **kwargs: Any) -> None:
    from IPython.core import debugger
    from IPython.core.getipython import get_ipython

    debugpy = sys.modules.get("debugpy")
    kernel = getattr(get_ipython(), "kernel", None)
    if debugpy and debugpy.is_client_connected():
        debugpy.breakpoint()
    elif getattr(kernel, "_allow_stdin", True):  # or nobody could answer the prompt
        debugger.Pdb().set_trace(sys._getframe(1))


def take_over(info: object = None) -> None:
    """Called before each cell, since debugpy sets its hook whenever it is first imported."""
    owner = getattr(sys.breakpointhook, "__module__", None) or ""
    if owner.startswith(("debugpy", "pydevd")) and not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = _stop
