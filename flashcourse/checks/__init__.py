"""The checks that test cells call, such as `checks.forward.causal(...)`.

A module or a folder holds all of one topic: its cases, known mistakes, causes and rules.
"""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
