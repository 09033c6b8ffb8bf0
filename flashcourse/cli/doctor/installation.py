"""What is installed, what will run where, and how to fix what is wrong."""

import platform
import sys
from collections.abc import Iterator

from flashcourse.cli.doctor import gpus, toolchain
from flashcourse.cli.doctor.diagnostics import REINSTALL, Diagnostic, version
from flashcourse.core import paths, platforms


def examine() -> Iterator[Diagnostic]:
    """Examine everything. This never raises, since a part that cannot be examined is a finding too."""
    parts = {"Python": _python, "packages": _packages, "course files": _files, "GPU": gpus.examine}
    for subject, part in parts.items():
        try:
            yield from part()
        except Exception as error:
            detail = f"Could not be examined: {type(error).__name__}: {error}"
            yield Diagnostic(subject, "broken", detail, REINSTALL)


def _python() -> Iterator[Diagnostic]:
    faults = {"Python": platforms.python_fault(), "system": platforms.system_fault()}
    facts = {"Python": platform.python_version(), "system": platform.platform(terse=True)}
    for subject, fault in faults.items():
        detail, _, fix = fault.partition("\n")
        yield Diagnostic(subject, "broken" if fault else "ok", detail or facts[subject], fix)


def _package(name: str) -> Diagnostic:
    if found := version(name):
        return Diagnostic(name, "ok", found)
    return Diagnostic(name, "broken", "Missing.", REINSTALL)


def _optional(name: str, found: str | None, use: str, fix: str) -> Diagnostic:
    return Diagnostic(name, "ok", found) if found else Diagnostic(name, "optional", use, fix)


def _packages() -> Iterator[Diagnostic]:
    yield from map(
        _package, ("numpy", "matplotlib", "jupyterlab", "filelock", "nvidia-ml-py", "torch")
    )
    if sys.platform == "linux":
        yield _package("triton")
    else:
        fix = f"For the Triton notebooks, use WSL or {platforms.DEV_CONTAINER}. The rest run here."
        yield _optional("triton", version("triton"), "Linux only.", fix)
    use = "Only for running a real GPT-2."
    yield _optional("transformers", version("transformers"), use, "pip install transformers")
    use = "Only for grading other people's work."
    yield _optional("nbgrader", version("nbgrader"), use, "pip install nbgrader")
    yield _optional("bubblewrap", toolchain.program("bwrap"), use, "apt install bubblewrap")


def _files() -> Iterator[Diagnostic]:
    count = len(list(paths.NOTEBOOKS.glob("*.ipynb")))
    if count and (paths.DATA / "gpt2_activations.npz").exists():
        yield Diagnostic("course files", "ok", f"{count} notebooks and their data")
    else:
        yield Diagnostic("course files", "broken", "The notebooks or data are missing.", REINSTALL)
