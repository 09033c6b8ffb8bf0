"""The language of a running notebook, which `flashcourse.begin` sets.

Verdicts and plots are made in English, and are translated only where they are shown.
"""

from collections.abc import Callable

Say = Callable[[str], str]
"""Translates a text. What it does not know stays as it is, so `str` stands for English."""

_for_messages: Say = str
_for_plots: Say = str


def use(for_messages: Say, for_plots: Say) -> None:
    global _for_messages, _for_plots
    _for_messages, _for_plots = for_messages, for_plots


def say(message: object) -> str:
    return _for_messages(str(message))


def in_a_plot(text: str) -> str:
    return _for_plots(text)
