"""Tell what Triton's interpreter lacks from what a kernel's author got wrong."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

from flashcourse.workbench import CannotSimulate
from flashcourse.workbench.internals.layout import interpreter, replaced

_builder = interpreter.interpreter_builder


def _lacking(error: Exception) -> str:
    if isinstance(error, AttributeError) and error.obj is _builder:
        return f"Triton's operation `{str(error.name).removeprefix('create_')}`"
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    if innermost.f_globals is not vars(interpreter):
        return ""
    if isinstance(error, NotImplementedError):
        return f"an operation that Triton's interpreter lacks ({error})"
    dtype = re.fullmatch(r"fail to convert (fp8\w+) to ir type", str(error))
    return f"the FP8 format {dtype[1]}" if dtype else ""


def _dot_scaled(*args: Any) -> NoReturn:
    """Where the interpreter has one, it reads bf16 through float16, and its FLOP go uncounted."""
    raise CannotSimulate("tl.dot_scaled")


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Raise CannotSimulate, at the same line, for each operation that the interpreter lacks."""
    try:
        with replaced(_builder, create_dot_scaled=_dot_scaled):
            yield
    except (AttributeError, NotImplementedError, ValueError) as error:
        if lacking := _lacking(error):
            raise CannotSimulate(lacking).with_traceback(error.__traceback__) from None
        raise
