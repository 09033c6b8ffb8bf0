"""What each step of notebook 12 is worth in time: recorded on a GPU, or else quoted from others."""

import textwrap
from pathlib import Path

from matplotlib.patches import Patch

from flashcourse import published, step_times
from flashcourse.plots import style
from flashcourse.plots.style import BLUE, GREEN, GREY, PINK
from flashcourse.step_times import StepTimes

_QUOTED = {"steps_on_an_a100": GREEN, "steps_on_an_rtx_5090": PINK}


def _literal(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def _recorded(times: StepTimes) -> None:
    steps = times.milliseconds
    first, fastest = next(iter(steps)), min(steps, key=steps.__getitem__)
    finding = f"On the {times.gpu}, the fastest version is “{fastest}”"
    versions = ", ".join(f"{name} {version}" for name, version in times.versions.items())
    basis = (
        f"Measured on {times.date}, with {versions}: {times.workload}. "
        "These are the course's reference answers, not your kernels."
    )
    with style.figure(_literal(finding), _literal(basis), height=3.8) as ax:
        colours = [GREEN if name == fastest else BLUE for name in steps]
        bars = ax.barh([_literal(name) for name in steps], list(steps.values()), color=colours)
        labels = [f"{time:.3g} ms, {steps[first] / time:.2f}×" for time in steps.values()]
        ax.bar_label(bars, labels, padding=3, color=GREY)
        ax.set_xlabel(_literal(f"median time (ms), and speed relative to “{first}”"))
        ax.set_xlim(0, 1.3 * max(steps.values()))
        ax.invert_yaxis()
    for name, reason in times.not_timed.items():
        print(f"No time for “{name}”: {reason}")


def _quoted() -> None:
    series = {colour: published.quoted(name) for name, colour in _QUOTED.items()}
    rows = [
        (step, after / before, colour)
        for colour, entry in series.items()
        for step, (before, after) in entry["steps"].items()
    ]
    steps, gains, colours = zip(*rows, strict=True)
    others = max(gain for step, gain, _ in rows if "swizzl" not in step)
    finding = f"Swizzling gained the most, and no later step gained more than {others - 1:.0%}"
    sources = " ".join(f"{entry['source']}: {entry['setting']}." for entry in series.values())
    with style.figure(finding, f"Quoted, from two kernels in CUDA C++. {sources}") as ax:
        bars = ax.barh(range(len(rows)), gains, color=colours)
        ax.bar_label(bars, [f"{gain:.2f}×" for gain in gains], padding=3, color=GREY)
        ax.axvline(1, color=GREY, linewidth=1, linestyle=":")
        ax.set_yticks(range(len(rows)), [textwrap.fill(step, 40) for step in steps])
        ax.set(xlabel="speed after the step / speed before it", xlim=(0, 1.12 * max(gains)))
        ax.invert_yaxis()
        keys = [Patch(color=colour, label=entry["gpu"]) for colour, entry in series.items()]
        ax.legend(handles=keys, loc="lower right")
    print(
        "This copy of the course has no recorded times, so the plot shows what other authors measured\n"
        "for similar steps in their own kernels. Triton swizzles and pipelines for you. Neither\n"
        "author reports a step like our steps 2 and 4."
    )


def show(recording: Path | str | None = None) -> None:
    """Plot the course's recording, or another file that `make gpu-report` wrote."""
    times = step_times.load(Path(recording)) if recording else step_times.recorded()
    if times:
        _recorded(times)
    else:
        _quoted()
