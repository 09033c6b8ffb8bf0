"""Small pieces of text for messages, and names that are safe wherever they go."""

from collections.abc import Callable, Sequence

Say = Callable[[str], None]
"""Tells the instructor something."""

# Formgrader puts names and ids into its pages and scripts unescaped, and an id also names a folder.
_RISKY, _FULL_WIDTH = '<>"/', "＜＞＂／"
_TO_INERT, _FROM_INERT = str.maketrans(_RISKY, _FULL_WIDTH), str.maketrans(_FULL_WIDTH, _RISKY)


def inert(name: str) -> str:
    """Looks the same, but can start no tag, end no string and leave no folder."""
    return name.translate(_TO_INERT)


def from_inert(name: str) -> str:
    return name.translate(_FROM_INERT)


def counted(count: float, noun: str) -> str:
    return f"{count:g} {noun}" if count == 1 else f"{count:g} {noun}s"


def listed(names: Sequence[str], most: int = 12) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most} more"
