"""Libraries that a browser lacks. An answer may import one, and is stopped only when it uses it."""

import builtins
from collections.abc import Callable
from typing import Any, NoReturn

LIBRARIES = ("torch", "triton", "matplotlib", "IPython")


class _Absent:
    """Stands for a library, and for anything in it."""

    __all__ = ()

    def __init__(self, library: str) -> None:
        self._library = library

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ModuleNotFoundError(f"No module named {self._library!r}", name=self._library)

    __getitem__ = __setitem__ = __mro_entries__ = __bool__ = __call__

    def __instancecheck__(self, value: object) -> bool:
        return False

    def __or__(self, other: object) -> "_Absent":
        """In an annotation, such as `torch.Tensor | None`."""
        return self

    __ror__ = __or__


def lenient_import() -> Callable[..., Any]:
    """To take the place of `__import__`. Only a student's own imports are treated differently."""
    strict = builtins.__import__

    def lenient(name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        try:
            return strict(name, globals, *args, **kwargs)
        except ModuleNotFoundError as error:
            if error.name in LIBRARIES and (globals or {}).get("__name__") == "__main__":
                return _Absent(error.name)
            raise

    return lenient
