"""The `flashcourse` command. Its entry point is `app`."""

from typing import Any


def __getattr__(name: str) -> Any:
    # Loaded on demand, since `make gpu-report` uses `cli.doctor` on machines that have no typer.
    if name == "app":
        from flashcourse.cli.commands import app

        return app
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
