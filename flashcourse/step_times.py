"""The times of notebook 12's steps, as `make gpu-report` recorded them on one GPU."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

from flashcourse.core import files, paths

FORMAT = 1
NAME = "step_times.json"
MOST_BYTES = 100_000


@dataclass(frozen=True)
class StepTimes:
    gpu: str
    versions: dict[str, str]
    date: str
    workload: str
    milliseconds: dict[str, float]
    """In the order of the lesson."""
    not_timed: dict[str, str]
    """The steps that have no time, each with the reason."""

    def text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n"

    def save(self, path: Path) -> None:
        files.write(path, self.text())


def _require_complete(times: StepTimes) -> None:
    if not all(
        isinstance(text, str) and text.strip()
        for text in (times.gpu, times.date, times.workload, times.versions["triton"])
    ):
        raise ValueError("it does not say what was measured, where and when")
    if not times.milliseconds:
        raise ValueError("no step was timed")
    for step, time in times.milliseconds.items():
        if type(time) not in (int, float) or not 0 < time < math.inf:
            raise ValueError(f"the time of {step!r} is {time!r}, which is not a positive number")
    if not isinstance(times.not_timed, dict):
        raise ValueError("not_timed is not a table of steps and reasons")


def load(path: Path) -> StepTimes:
    """Raises ValueError for any file that is not a recording."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES:,} bytes")
        record = json.loads(path.read_bytes())
        if record["format"] != FORMAT:
            raise ValueError(f"its format is {record['format']!r}, not {FORMAT}")
        times = StepTimes(**{name: record[name] for name in StepTimes.__annotations__})
        _require_complete(times)
    except KeyError as error:
        reason = f"{error} is missing"
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        reason = str(error)
    else:
        return times
    raise ValueError(f"{path} is not the {NAME} that `make gpu-report` writes: {reason}.")


def recorded() -> StepTimes | None:
    """The recording that came with the course, if one did."""
    path = paths.DATA / NAME
    return load(path) if path.exists() else None
