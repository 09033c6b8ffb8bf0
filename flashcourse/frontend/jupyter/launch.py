"""Start JupyterLab for a student: with the extension, and without nbgrader's tools for instructors."""

import os
import sys
from pathlib import Path

from flashcourse.core import paths

_HERE = Path(__file__).parent


def command_line(folder: Path, extra: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command and environment that open JupyterLab on the start page."""
    command = [
        *(sys.executable, "-m", "jupyterlab"),
        f"--ServerApp.root_dir={folder.resolve()}",
        f"--LabApp.default_url=/lab/tree/{paths.START_PAGE}",
        # These come first, so an update takes effect in an editable install too.
        f"--LabApp.extra_labextensions_path={_HERE / 'labextensions'}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    # The environment may not be activated, and `!pip` or a terminal should still find it.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    settings = [os.environ.get("JUPYTER_CONFIG_PATH"), _HERE / "for_students", _HERE / "settings"]
    return [*command, *extra], {
        **os.environ,
        "PATH": path,
        "JUPYTER_PREFER_ENV_PATH": "1",
        "JUPYTER_CONFIG_PATH": os.pathsep.join(str(folder) for folder in settings if folder),
    }
