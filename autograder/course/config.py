"""A course's nbgrader_config.py: what a new one says, the guards in every one, and reading it."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from traitlets.config import Config
from traitlets.config.loader import PyFileConfigLoader

from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.formats.words import Say
from flashcourse.notebook.assignment import STUB

FILE = "nbgrader_config.py"

# Each is added unless its key stands in the file. So commenting one out keeps it off.
_GUARDS = {
    "autograder.guards": """
# Formgrader's Autograde button is off, nbgrader's feedback leaves the hidden tests out, and
# `nbgrader collect` takes resubmissions.
c.Autograde.exporter_class = "autograder.guards.AnnouncedAutograde"
c.GenerateFeedback.preprocessors = [
    "autograder.guards.WithoutSecrets",
    "nbgrader.preprocessors.GetGrades",
    "nbconvert.preprocessors.CSSHTMLHeaderPreprocessor",
]
c.ExchangeCollect.update = True
""",
    "ExchangeFactory": """
# Release Feedback first takes in new marks. If you use another exchange, comment this line out.
c.ExchangeFactory.release_feedback = "autograder.guards.ReleaseCurrentFeedback"
""",
}

NEW = f"""\
c = get_config()

c.CourseDirectory.course_id = "flashcourse"
c.ClearSolutions.code_stub = {{"python": {STUB!r}}}

# For stock `nbgrader autograde`, which also runs the demos.
c.Execute.timeout = 600

# Your LMS's time zone, such as "Europe/Berlin". Times that name no zone are read in this one.
c.Exchange.timezone = "UTC"

# Work handed in after an assignment's due date loses nothing ("none") or everything ("zero").
c.LateSubmissionPlugin.penalty_method = "none"
{"".join(_GUARDS.values())}"""


def add_guards(root: Path, say: Say) -> None:
    """For a course that an earlier release made."""
    text = (root / FILE).read_bytes()
    if missing := [lines for key, lines in _GUARDS.items() if key.encode() not in text]:
        storage.write(root / FILE, text + "".join(missing).encode())
        say(f"{root / FILE} now guards Formgrader's buttons. If JupyterLab is running, restart it.")


@contextlib.contextmanager
def importing_from(root: Path) -> Iterator[None]:
    """nbgrader runs in the course folder, so a plug-in may lie there."""
    sys.path.append(str(root))
    try:
        yield
    finally:
        sys.path.remove(str(root))
        for file in root.glob("*.py"):  # another course may have its own module of that name
            if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
                del sys.modules[file.stem]


def load(root: Path) -> Config:
    if not (root / FILE).is_file():
        raise Refused(f"{root} is not a course: it has no {FILE}. Run `flashgrade init` first.")
    try:
        with importing_from(root):
            config = PyFileConfigLoader(FILE, str(root)).load_config()
    except Exception as error:
        raise Refused(f"{root / FILE} does not load: {error!r}") from None
    config.CourseDirectory.root = str(root)
    if isinstance(method := config.LateSubmissionPlugin.get("penalty_method"), str):
        config.LateSubmissionPlugin.penalty_method = method.strip().lower()
    return config
