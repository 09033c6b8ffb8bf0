"""The commands of `flashcourse`. Each imports what it needs, so `doctor` runs on a broken install."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from flashcourse.cli import verifying
from flashcourse.cli.version import Version
from flashcourse.core.words import counted
from flashcourse.leases.queue import NoLease

app = typer.Typer(
    help="Learn FlashAttention by building it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


@app.callback()
def _options(version: Version = False) -> None:
    pass


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def start(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("flashcourse-work"),
    lab: Annotated[bool, typer.Option(help="Open JupyterLab after copying.")] = True,
    lang: Annotated[
        str | None,
        typer.Option(
            metavar="CODE", help="The notebooks' language, such as ru or en. DIR keeps it."
        ),
    ] = None,
) -> None:
    """Copy the notebooks to DIR or update them there, keeping your work, and open JupyterLab.

    Other options, such as --no-browser or --port=8890, go to JupyterLab.
    """
    from flashcourse import start_page
    from flashcourse.cli import workspace
    from flashcourse.frontend import languages
    from flashcourse.frontend.jupyter import launch

    extra = context.args
    if str(folder).startswith("-"):  # an option for JupyterLab, with no DIR before it
        folder, extra = Path("flashcourse-work"), [str(folder), *extra]
    language = workspace.language_of(folder) if lang is None else lang
    try:
        languages.require(language)
        done = workspace.update(folder, language, console.print)
        start_page.write(folder, language)
    except languages.NoTranslation as error:
        raise typer.BadParameter(str(error), param_hint="--lang") from None
    except OSError as error:
        raise typer.BadParameter(
            f"cannot copy the notebooks to {folder}: {error.strerror}"
        ) from None
    console.print(
        f"{folder}: {counted(done.copied, 'notebook')} copied, {done.updated} updated, "
        f"{done.kept} kept as they were."
    )
    if lab:
        command, environment = launch.command_line(folder, extra)
        if sys.platform == "win32":
            raise typer.Exit(subprocess.call(command, env=environment))
        os.execve(command[0], command, environment)


@app.command()
def update(notebooks: Annotated[list[Path], typer.Argument(metavar="NOTEBOOK...")]) -> None:
    """Give saved notebooks today's text and tests, with your work kept, wherever they are."""
    from flashcourse.cli import lessons
    from flashcourse.notebook.reading import Unreadable

    status = 0
    for file in notebooks:
        try:
            remarks = lessons.update_any(file).remarks
        except Unreadable as error:
            status, remarks = 2, (f"{file} {error}. It was left as it is.",)
        except OSError as error:
            status, remarks = 2, (f"{file} cannot be updated: {error.strerror}.",)
        console.print("\n".join(remarks) or f"{file} is up to date.")
    raise typer.Exit(status)


@app.command()
def check(notebooks: Annotated[list[Path], typer.Argument(metavar="NOTEBOOK...")]) -> None:
    """Run the visible tests on saved notebooks, as the grader would. Exit 1 if one fails."""
    from flashcourse.cli.selfcheck import check_files
    from flashcourse.notebook.assignment import released

    raise typer.Exit(check_files(notebooks, released(), "Visible tests", console))


app.command()(verifying.verify)


@app.command("doctor")
def examine_installation() -> None:
    """Check the install, try each GPU and the ring, and say how to fix what is wrong."""
    from flashcourse.cli.doctor.installation import examine

    broken = False
    for finding in examine():  # one at a time, since trying the GPUs takes a while
        broken |= finding.state == "broken"
        mark = {"ok": "✓", "optional": "○", "broken": "✗"}[finding.state]
        lines = [*finding.detail.splitlines(), *(f"→ {line}" for line in finding.fix.splitlines())]
        # Never wrapped, so that a command can be copied.
        text = f"{mark} {finding.subject:14} " + f"\n{'':17}".join(lines)
        console.print(text.encode(console.encoding, "replace").decode(console.encoding))
    raise typer.Exit(int(broken))


@app.command()
def bench(
    length: Annotated[
        list[int] | None, typer.Option("-T", min=1, help="Sequence length. Repeatable.")
    ] = None,
    head_dim: Annotated[
        list[int] | None, typer.Option("-d", min=1, help="Head dimension. Repeatable.")
    ] = None,
    batch: Annotated[int | None, typer.Option("-B", min=1, help="Batch size.")] = None,
    heads: Annotated[int | None, typer.Option("-H", min=1, help="Query heads.")] = None,
    dtype: Annotated[str | None, typer.Option(help="bfloat16, float16 or float32.")] = None,
    causal: Annotated[bool, typer.Option()] = True,
    kv_heads: Annotated[
        int | None, typer.Option(min=1, help="KV heads, for grouped-query attention.")
    ] = None,
    window: Annotated[int | None, typer.Option(min=1, help="Sliding window, in keys.")] = None,
    packed: Annotated[
        bool, typer.Option("--packed", help="Pack four sequences end to end.")
    ] = False,
    decode: Annotated[bool, typer.Option("--decode", help="One query, and T cached keys.")] = False,
    work: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The folder of your notebooks.")
    ] = Path(),
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the results.")] = None,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="Save a plot.")] = None,
    load: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Show saved results instead.")
    ] = None,
) -> None:
    """Measure the attention backends' time and memory, on your share of the GPUs or on the CPU."""
    from flashcourse.lab import backends, devices, results, sweep, table, workloads
    from flashcourse.plots import sweeps

    try:
        if load:
            found = results.load(load)
        else:
            free = devices.free()
            kind = causal, kv_heads, window, packed, decode
            sizes = workloads.standard(
                free[0], length or (), head_dim or (), dtype, batch, heads, *kind
            )
            console.print(f"Measuring on {', '.join(map(str, free))}")
            found = sweep.run(backends.standard(work), sizes, free)
        console.print(table.text(found))
        if json:
            results.save(found, json)
        if plot:
            sweeps.save_rates(found, plot)
    except NoLease as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    except (OSError, ValueError) as error:
        raise typer.BadParameter(str(error)) from None
    raise typer.Exit(int(not any(cell.status == results.Status.OK for cell in found.cells)))
