"""Run student code quietly, and report what came of it as plain data."""

import ast
import contextlib
import difflib
import io
import linecache
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from flashcourse.core import wire
from flashcourse.core.checking import CheckFailed, Crashed, NotChecked, NotStarted
from flashcourse.core.verdict import Line

MAX_ERROR_CHARS = MAX_PRINTED_CHARS = 1500

_LIBRARIES = {"triton", "torch", "numpy", "flashcourse", *sys.stdlib_module_names} - {"__main__"}
_NO_MEMORY = "It asked for more memory than an answer is allowed."
_NETWORK_ERRORS = ("URLError", "gaierror", "ConnectionError", "ConnectError")
_NO_GPU = ("not compiled with CUDA", "No CUDA GPUs are available", "no NVIDIA driver")


class Stub(NamedTuple):
    """Where the starter's `raise NotImplementedError` was met."""

    line: Line
    statements: int
    """In the function that holds it."""


class _FirstCharacters(io.TextIOBase):
    """Keeps only the start, so that prints do not count as the answer's memory."""

    text = ""

    def write(self, text: str) -> int:
        self.text += text[: MAX_PRINTED_CHARS - len(self.text)]
        return len(text)


@contextlib.contextmanager
def _quiet(sink: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # A handler made earlier writes to the real stderr. If logging is not loaded, there is none.
        if logging := sys.modules.get("logging"):
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
        stack.enter_context(contextlib.redirect_stdout(sink))
        stack.enter_context(contextlib.redirect_stderr(sink))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="ignore"))
        # Nobody could answer a debugger's prompt.
        stack.callback(setattr, sys, "breakpointhook", sys.breakpointhook)
        sys.breakpointhook = lambda *args, **kwargs: None
        yield


def is_student_frame(frame: FrameType) -> bool:
    """Notebook cells run as `__main__`, in Jupyter and in the grader alike."""
    return frame.f_globals.get("__name__") == "__main__"


def is_authors(frame: FrameType) -> bool:
    """Whether the frame belongs to no library that a kernel and its launcher stand on."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES


def statements_in(function: ast.AST) -> int:
    return sum(isinstance(node, ast.stmt) for node in ast.walk(function))


def _stub(frame: FrameType, number: int) -> Stub | None:
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return None
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    around = [f for f in functions if f.lineno <= number <= (f.end_lineno or 0)]
    return Stub(Line.of(frame.f_code, number), statements_in(around[-1])) if around else None


def _meant(name: str, frame: FrameType) -> str:
    """The name that was probably meant."""
    names = [*frame.f_code.co_varnames, *frame.f_globals, *frame.f_builtins]
    others = [other for other in names if other != name]
    alike = [other for other in others if other.lower() == name.lower()]
    return next(iter(alike or difflib.get_close_matches(name, others, 1, 0.75)), "")


def _lacking(error: BaseException) -> str:
    """What the exception shows to be absent here, though the student's own machine may have had it."""
    if isinstance(error, ModuleNotFoundError):
        return f"the module {error.name}"
    if isinstance(error, OSError) and error.filename:
        return f"the file {error.filename}"
    if isinstance(error, FileNotFoundError):  # NumPy's has the name in its text alone
        return "a file"
    if isinstance(error, EOFError):
        return "input from a keyboard"
    if isinstance(error, ConnectionError) or type(error).__name__ in _NETWORK_ERRORS:
        return "a network"
    return "a GPU" if any(words in str(error) for words in _NO_GPU) else ""


def _blind(chain: list[BaseException]) -> str:
    """Why the attempt says nothing about the answer, if one of these exceptions shows that."""
    # It lies above this package, and has raised nothing unless it is loaded.
    workbench = sys.modules.get("flashcourse.workbench")
    for link in chain:
        if workbench and isinstance(link, workbench.CannotSimulate):
            return str(link)[:MAX_ERROR_CHARS]
    return chain[0].verdict.evidence if isinstance(chain[0], NotChecked) else ""


def describe(error: BaseException, module: str = "") -> dict[str, Any]:
    """An exception's kind and text, with the student's last few lines and none of ours.

    Any kernel's lines count as the student's. If the answer comes from a `module` and not from a
    notebook, so do those of all that it imports, apart from the libraries.
    """
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    places = [
        (frame, number)
        for link in chain
        for frame, number in traceback.walk_tb(link.__traceback__)
        if is_student_frame(frame)
        or (module not in ("", "__main__") and is_authors(frame))
        or frame.f_globals.get("__interpreted__")
    ]
    function = places[-1][0].f_code.co_qualname.split(".")[0] if places else ""
    not_started = any(isinstance(link, NotImplementedError) and not link.args for link in chain)
    name = isinstance(error, NameError) and error.name or ""
    return {
        "kind": type(error).__name__,
        "text": str(error)[:MAX_ERROR_CHARS],
        "lines": list(dict.fromkeys(Line.of(f.f_code, number) for f, number in places))[-3:],
        "function": "" if function == "<module>" else function,
        "not_started": not_started,
        "stub": _stub(*places[-1]) if not_started and places else None,
        "in_kernel": bool(places and places[-1][0].f_globals.get("__interpreted__")),
        "name": name,
        "meant": _meant(name, places[-1][0]) if name and places else "",
        "lacks": _lacking(error)[:MAX_ERROR_CHARS],
        "blind": _blind(chain),
    }


def failure_from(error: dict[str, Any], who: str = "it") -> CheckFailed:
    """The failure to show for an exception that `describe` reported."""
    if error["not_started"]:
        return NotStarted(stub=error["stub"])
    if error["blind"]:
        unseen = NotChecked(error["blind"])
        unseen.lacks = str(error["lacks"])
        return unseen
    headline = f"{who} raised {error['kind']}: {error['text']}".rstrip(": \n")
    hint = f"Did you mean `{error['meant']}`?" if error["meant"] else ""
    crash = Crashed(
        headline, _NO_MEMORY if error["kind"] == "MemoryError" else hint, lines=error["lines"]
    )
    crash.kind, crash.text, crash.name = error["kind"], error["text"].strip(), error["name"]
    crash.in_kernel, crash.lacks = error["in_kernel"], str(error["lacks"])
    return crash


def attempt(action: Callable[[], object], module: str = "") -> bytes:
    """Run `action`. Encode its "value" or its "error", and what it "printed". Ctrl-C is let through."""
    sink = _FirstCharacters()
    try:
        with _quiet(sink):
            return wire.encode({"value": action(), "printed": sink.text})
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return wire.encode({"error": describe(error, module), "printed": sink.text})
