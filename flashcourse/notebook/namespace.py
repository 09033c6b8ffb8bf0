"""Run a notebook's cells with no Jupyter."""

import __future__

import ast
import builtins
import contextlib
import functools
import importlib
import linecache
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flashcourse.core.attempt import attempt
from flashcourse.core.lazy import importing


def readable(filename: str, source: str) -> str:
    """Returns `filename`, under which tracebacks and Triton's JIT can now find the source."""
    lines = (source + "\n").splitlines(keepends=True)
    linecache.cache[filename] = (len(source), None, lines, filename)
    return filename


class Shell:
    """What `get_ipython()` returns. Magics that wrap Python run it; the rest do nothing."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def run_line_magic(self, name: str, line: str) -> Any:
        if name == "run":
            script = next((word for word in line.split() if word.endswith(".py")), "")
            if script:
                source = Path(script).read_text(encoding="utf-8")
                exec(compile(source, readable(script, source), "exec"), self._namespace)
        if name != "time":
            return None
        try:
            code = compile(line, "<magic>", "eval")
        except SyntaxError:
            code = compile(line, "<magic>", "exec")
        return eval(code, self._namespace)

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name == "writefile":
            Path(Path(line.split()[-1]).name).write_text(cell, encoding="utf-8")

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: None


class Namespace:
    """The student's names. A request to a worker names one of its methods."""

    def __init__(self) -> None:
        self.module = types.ModuleType("__main__")
        self.namespace = vars(self.module)
        shell = Shell(self.namespace)
        self.namespace.update(get_ipython=lambda: shell, display=print)
        self._answers: dict[str, Any] = {}
        self._names_at_checks: dict[str, dict[str, Any]] = {}
        self._final_names: dict[str, Any] = {}
        self._called = ""
        self._filename = ""
        self._statements: list[ast.stmt] = []
        self._flags = 0

    def place(self, files: dict[str, bytes]) -> None:
        """Put the files that came with the notebook where its code will look for them."""
        for name, data in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(data)
        importlib.invalidate_caches()

    def open(self, filename: str, source: str) -> int:
        """Parse a cell, and say how many statements it has."""
        if "random" in source:  # slow to import, but they must be there to be seeded
            for module in ("random", "numpy.random"):
                importlib.import_module(module)
        self._filename = readable(filename, source)
        self._statements = ast.parse(source, filename).body
        return len(self._statements)

    def step(self, index: int) -> None:
        """Run one statement, so that a hang later in the cell does not lose what came before."""
        tree = ast.Module([self._statements[index]], type_ignores=[])
        code = compile(tree, self._filename, "exec", flags=self._flags)
        self._flags |= code.co_flags & __future__.annotations.compiler_flag
        with importing() if isinstance(tree.body[0], ast.Import) else contextlib.nullcontext():
            exec(code, self.namespace)

    def define(self, filename: str, source: str) -> None:
        """Run only a cell's imports, definitions and assignments, passing over any that fail."""
        with contextlib.suppress(SyntaxError):
            for index in range(self.open(filename, source)):
                if not isinstance(self._statements[index], ast.Expr | ast.For | ast.While):
                    attempt(functools.partial(self.step, index))

    def keep(self, name: str) -> bool:
        """Take the present value of `name` as the answer, even if a later cell binds the name again."""
        if name in self.namespace:
            self._answers[name] = self.namespace[name]
        return name in self._answers

    def remember(self, exercises: list[str]) -> None:
        """Note the names as they are at these exercises' checks, since later cells may change them."""
        self._names_at_checks |= dict.fromkeys(exercises, dict(self.namespace))

    def _switch_to(self, exercise: str) -> None:
        """Use the names as at the exercise's checks. Later cells only add names, and hide no built-in."""
        names = self._final_names = self._final_names or dict(self.namespace)
        if (earlier := self._names_at_checks.get(exercise)) is not None:
            names = {k: v for k, v in names.items() if not hasattr(builtins, k)} | earlier
        self.namespace.clear()
        self.namespace.update(names)
        self._called = exercise

    def call(
        self, name: str, probe: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if name != self._called:
            self._switch_to(name)
        self.namespace.update(self._answers)
        for generator in filter(None, map(sys.modules.get, ("random", "numpy.random"))):
            generator.seed(0)
        if "torch" in sys.modules:
            sys.modules["torch"].random.default_generator.manual_seed(0)
        return probe(self._answers[name], *args, **kwargs)
