"""`flashcourse verify`: from a file's name to a report."""

import contextlib
import importlib
import importlib.util
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from flashcourse import workbench
from flashcourse.leases.queue import NoLease
from flashcourse.workbench import error_hints

IMPORT_SECONDS = 300.0


def _stop(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(2)


def _import(path: Path) -> Any:
    """As part of its package if it has one, so that it can import its neighbours."""
    root = next((p for p in path.parents if not (p / "__init__.py").exists()), path.parent)
    sys.path.insert(0, str(root))
    if root != path.parent:
        return importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    name = f"verified_{path.stem}"  # its own may be a library's
    if getattr(sys.modules.get(name), "__file__", None) != str(path):
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _load(target: str) -> Any:
    from flashcourse.verify import deadline

    file, _, name = target.rpartition(":")
    if not file.endswith(".py") or not name:
        _stop(f"write FILE.py:FUNCTION, such as kernel.py:attention, and not {target!r}.")
    if not (path := Path(file).resolve()).is_file():
        _stop(f"there is no file {file}.")
    try:
        with deadline.within(IMPORT_SECONDS, on_the_cpu=False):
            module = _import(path)
    except (Exception, SystemExit, deadline.Endless) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == str(path)]
        lines = [f"{file} does not import. {type(error).__name__}: {error}"]
        lines += [f"Line {frame.lineno}:  {frame.line}" for frame in own[-1:]]
        if own and (last := frames[-1]) is not own[-1] and last.line:
            lines.append(f"Line {last.lineno} of {last.filename}:  {last.line}")
        _stop(
            "\n  ".join(
                filter(None, [*lines, error_hints.of(type(error).__name__, str(error), [])])
            )
        )
    if not hasattr(module, name):
        own_names = [
            n for n, v in vars(module).items() if getattr(v, "__globals__", 0) is vars(module)
        ]
        _stop(f"{file} has no {name!r}. Its functions: {', '.join(own_names) or 'none'}.")
    return getattr(module, name)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[str], None]]:
    """How many features there are depends on what the function takes, so the bar only pulses."""
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(file=sys.stderr)
    options: Any = {"redirect_stdout": False, "redirect_stderr": False, "transient": True}
    with Progress(*columns, console=console, disable=not console.is_terminal, **options) as bar:
        task, begun = bar.add_task("importing", total=None), []

        def begin(feature: str) -> None:
            if feature not in begun:
                begun.append(feature)
                bar.update(task, description=f"feature {len(begun)}: {feature}")

        yield begin


def verify(
    target: Annotated[str, typer.Argument(metavar="FILE.py:FUNCTION")],
    reference: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Plain PyTorch to compare with.")
    ] = None,
    layout: Annotated[str, typer.Option(help="The order of the axes, such as bthd.")] = "bhtd",
    grouped_heads: Annotated[
        bool, typer.Option("--grouped-heads", help="Require fewer KV heads than query heads.")
    ] = False,
    unequal_lengths: Annotated[
        bool, typer.Option("--unequal-lengths", help="Require fewer queries than keys.")
    ] = False,
    width: Annotated[
        list[int] | None,
        typer.Option("--width", "-d", help="Only these head dimensions. Repeat for more."),
    ] = None,
    dtype: Annotated[
        list[str] | None, typer.Option(help="Only these dtypes. Repeat for more.")
    ] = None,
    dv: Annotated[int, typer.Option(metavar="N", help="Require a v of this head dimension.")] = 0,
    kind: Annotated[str, typer.Option(help="The signature: dense, varlen or paged.")] = "dense",
    gpu: Annotated[str, typer.Option(help="The GPU to simulate, such as A100.")] = "",
    json_file: Annotated[
        Path | None, typer.Option("--json", dir_okay=False, help="Save the report.")
    ] = None,
) -> None:
    """Look for faults in your own Triton attention, f(q, k, v, causal=False). Exit 1 on a finding."""
    if json_file and not json_file.parent.is_dir():
        _stop(f"there is no folder {json_file.parent} for the report.")
    try:
        from flashcourse.verify import Unusable, attention, on_gpu
    except workbench.Unavailable as error:
        _stop(str(error))
    chosen: dict[str, Any] = {k: v for k, v in {"widths": width, "dtypes": dtype}.items() if v}
    try:
        with on_gpu.importing(gpu) as simulated:
            function, oracle = _load(target), _load(reference) if reference else None
        chosen |= {"dv": dv, "kind": kind, "gpu": gpu, "asked_on_import": simulated.asked}
        with _progress_bar() as progress:
            required = grouped_heads, unequal_lengths
            report = attention(function, oracle, layout, *required, progress=progress, **chosen)
        typer.echo(report)
        if json_file:
            json_file.write_text(json.dumps(report.json(), indent=1), encoding="utf-8")
    except (Unusable, NoLease, OSError) as error:
        _stop(str(error))
    raise typer.Exit(1 if report.findings else 0 if report.ok else 2)
