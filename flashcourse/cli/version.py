"""The --version option, which `flashcourse` and `flashgrade` share."""

from typing import Annotated

import typer

from flashcourse.core.version import __version__


def _show(asked: bool) -> None:
    if asked:
        typer.echo(f"FlashCourse {__version__}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option("--version", callback=_show, is_eager=True, help="Show the version and exit."),
]
