"""Modules under the names that they were released with, which stored notebooks and courses use."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "checks.budgets": "checks.tile_counts",
    "checks.calls": "core.calls",
    "checks.cases": "judging.cases",
    "checks.formulas": "judging.formulas",
    "checks.instruments": "checks.benchmarking",
    "checks.kernel_cases": "workbench.heads",
    "checks.results": "core.results",
    "checks.verdict": "core.checking",
    "doctor": "cli.doctor.installation",
    "paths": "core.paths",
    "running.assignment": "notebook.assignment",
    "running.picking": "notebook.picking",
    "running.reading": "notebook.reading",
    "running.syntax": "notebook.syntax",
    "running.wire": "core.wire",
    "selfcheck": "cli.selfcheck",
    "workspace": "cli.workspace",
}
_NOW = {f"flashcourse.{old}": f"flashcourse.{new}" for old, new in MOVED.items()}


class Forwarder:
    """An import hook that gives the module itself, so that both names mean the same classes."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in _NOW else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_NOW[module.__name__])
