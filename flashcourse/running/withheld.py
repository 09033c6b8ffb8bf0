"""Keep the tuned kernels, which answer the Triton exercises, from being imported by an answer."""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "flashkernels"
REASON = f"{PACKAGE} holds the course's answers, so an answer may not use it."


class _Refusal(MetaPathFinder, Loader):
    """It fails at loading, so that code which only looks for the package goes on."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == PACKAGE else None

    def exec_module(self, module: ModuleType) -> None:
        # For a missing module only the statement is skipped, so an import that no answer uses is free.
        raise ModuleNotFoundError(REASON, name=PACKAGE)


def refuse_imports() -> None:
    """For the rest of this process, whether the package is installed or not."""
    sys.meta_path.insert(0, _Refusal())


def is_cause(lacks: str) -> bool:
    """Whether this package is what a failure lacks. Its absence is no fault of this machine."""
    return lacks == f"the module {PACKAGE}"
