"""Checks of `pipeline_time`, in notebook 11."""

from flashcourse.judging.diagnosis import Mistakes
from flashcourse.judging.formulas import Point, formula


def _wrong_times(right: float, stages: list[float], n_tiles: int) -> Mistakes:
    slowest, later = max(stages), n_tiles - 1
    serial = "That is the time with no overlap. In a pipeline, the units work on different tiles at once."
    yield n_tiles * sum(stages), serial
    waits = "The first tile must also reach that unit, and the last tile must finish after it."
    yield n_tiles * slowest, f"That is the slowest unit's work alone. {waits}"
    cause = "It counts one tile too many. The first tile's time already includes the slowest stage."
    yield right + slowest, cause
    lockstep = (len(stages) + later) * slowest
    cause = "That makes every stage as slow as the slowest. A unit passes a tile on as soon as it is done."
    yield lockstep, cause
    pace = "The time between tiles is set by the slowest stage"
    yield right - later * (slowest - stages[-1]), f"{pace}, which need not be the last."
    yield right - later * (slowest - stages[0]), f"{pace}, not by the first or the fastest."


_FOLLOW = "When does the first tile finish? How much time does each further tile add?"
pipeline_time = formula(
    "pipeline_time",
    "the pipeline's time is right",
    Point({"stages": [3, 11, 5], "n_tiles": 7}, 85, _FOLLOW, _wrong_times),
    Point({"stages": [4], "n_tiles": 3}, 12, "There may be any number of stages, even one."),
    Point({"stages": [1, 2, 3, 9], "n_tiles": 2}, 24, "There may be any number of stages."),
    Point({"stages": [0.5, 0.25], "n_tiles": 3}, 1.75, "Times need not be whole numbers."),
)
