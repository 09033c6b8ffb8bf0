"""The pipeline model: each unit's schedule, and the rate that results."""

from collections.abc import Mapping, Sequence

import numpy as np

from flashcourse.plots import style
from flashcourse.plots.style import COLOURS


def schedule(durations: Mapping[str, float], finishes: Sequence[Sequence[float]]) -> None:
    """`finishes[unit][tile]` is the moment at which that unit is done with that tile."""
    tiles, end = len(finishes[0]), finishes[-1][-1]
    serial = tiles * sum(durations.values())
    finding = f"{tiles} tiles take {end:g} units of time with overlap, and {serial:g} without it"
    basis = (
        "Modelled by your pipeline_time, with example durations. Each bar shows its tile's number."
    )
    with style.figure(finding, basis, height=2.8) as ax:
        for row, (duration, moments) in enumerate(zip(durations.values(), finishes, strict=True)):
            starts = np.subtract(moments, duration)
            colours = [COLOURS[tile % len(COLOURS)] for tile in range(tiles)]
            bars = ax.barh([row] * tiles, duration, 0.7, starts, color=colours, edgecolor="white")
            numbers = [str(tile + 1) for tile in range(tiles)]
            ax.bar_label(bars, numbers, label_type="center", color="white", fontweight="bold")
        ax.set_yticks(range(len(durations)), list(durations))
        ax.set_xlabel("time (arbitrary units)")
        ax.locator_params(axis="x", integer=True)
        ax.invert_yaxis()


def rates(
    modelled: Mapping[str, Mapping[str, float]],
    quoted: Mapping[str, float],
    finding: str,
    basis: str,
) -> None:
    """`modelled[setting][schedule]` and `quoted[setting]`, in TFLOP/s."""
    schedules = list(next(iter(modelled.values())))
    width, places = 0.8 / (len(schedules) + 1), np.arange(len(modelled))
    with style.figure(finding, basis) as ax:
        for i, name in enumerate(schedules):
            heights = [row[name] for row in modelled.values()]
            label = f"model: {name}"
            bars = ax.bar(places + i * width, heights, width, color=COLOURS[i], label=label)
            ax.bar_label(bars, fmt="%.0f")
        bars = ax.bar(
            places + len(schedules) * width,
            [quoted[setting] for setting in modelled],
            width,
            color="white",
            edgecolor="black",
            hatch="//",
            label="quoted: the paper's best rate",
        )
        ax.bar_label(bars, fmt="%.0f")
        ax.set_xticks(places + len(schedules) * width / 2, list(modelled))
        ax.set_ylabel("rate (TFLOP/s)")
        ax.legend(loc="upper left")
