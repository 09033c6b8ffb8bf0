"""The course's late penalty, which is nbgrader's plug-in or the instructor's own."""

import math
from pathlib import Path

from nbgrader.preprocessors import AssignLatePenalties
from traitlets.config import Config

from autograder.course import config
from autograder.formats.errors import Refused


class LatePenalty:
    def __init__(self, root: Path, settings: Config) -> None:
        self._place = f"The late penalty in {root / config.FILE}"
        try:
            with config.importing_from(root):
                late = AssignLatePenalties(config=settings)
                late.init_plugin()
        except Exception as error:  # the plug-in is the instructor's code
            raise Refused(f"{self._place} cannot be used: {error}") from None
        self._plugin = late.plugin_inst

    def __call__(self, student: str, earned: float, seconds_late: float) -> float:
        if not seconds_late:
            return 0
        try:
            penalty = float(
                self._plugin.late_submission_penalty(student, earned, seconds_late) or 0
            )
        except Exception as error:
            raise Refused(f"{self._place} failed for {student}: {error!r}") from None
        if math.isnan(penalty):
            raise Refused(f"{self._place} gave no number for {student}.")
        return min(max(penalty, 0), earned)
