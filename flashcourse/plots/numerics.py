"""Running state, overflow and rounding."""

from collections.abc import Mapping, Sequence

import numpy as np

from flashcourse.plots import style
from flashcourse.plots.style import BLUE, COLOURS, GREY, MARKERS, ORANGE


def running_state(xs: Sequence[float], states: Sequence[tuple[float, float]]) -> None:
    """`states[n]` is (m, l) after the first n + 1 scores."""
    m, l = np.array(states, float).T
    steps = np.arange(1, len(xs) + 1)
    finding = "m never falls; l grows with each score, and is scaled down when m rises"
    with style.figure(
        finding, "Computed by your online_normalizer.", columns=2, height=3.4
    ) as axes:
        axes[0].plot(steps, xs, "o", color=GREY, markersize=3, label="scores")
        axes[0].step(steps, m, where="post", color=ORANGE, label="running maximum m")
        axes[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        axes[1].plot(steps, l, ".-", color=BLUE)
        for ax, name in zip(axes, ("score", "running sum l"), strict=True):
            ax.set(xlabel="number of scores seen", ylabel=name)
            for step in steps[1:][np.diff(m) > 0]:
                ax.axvline(step, color=ORANGE, linewidth=0.7, linestyle=":")


def overflow(limits: Mapping[str, float], largest_scores: Mapping[str, float]) -> None:
    """The largest score whose exp each dtype can hold, against real heads' largest scores."""
    head, top = max(largest_scores.items(), key=lambda item: item[1])
    broken = [name for name, limit in limits.items() if limit < top]
    finding = f"A real score of {top:.0f} overflows exp in {', '.join(broken) or 'no dtype'}"
    basis = "Limits computed from each dtype's largest value; scores measured on GPT-2."
    with style.figure(finding, basis, height=3.2) as ax:
        bars = ax.barh(list(limits), list(limits.values()), color=style.SKY, height=0.6)
        ax.bar_label(bars, [f"up to {limit:.1f}" for limit in limits.values()], padding=4)
        ax.axvline(top, color=ORANGE)
        ax.annotate(
            f"GPT-2, {head}",
            (top, 1.02),
            xycoords=ax.get_xaxis_transform(),
            color=ORANGE,
            ha="center",
        )
        ax.set(xscale="log", xlim=(1, 5000), xlabel="score x for which exp(x) is finite")
        ax.set_xticks([1, 10, 100, 1000], ["1", "10", "100", "1000"])
        ax.invert_yaxis()


def rounding(errors: Mapping[str, Mapping[str, float]], finding: str, basis: str) -> None:
    """`errors[series][category]`, as dots on a logarithmic axis."""
    with style.figure(finding, basis, height=3.4) as ax:
        for i, (name, by_category) in enumerate(errors.items()):
            rows = np.arange(len(by_category)) + 0.16 * (i - (len(errors) - 1) / 2)
            values = np.maximum(list(by_category.values()), 1e-18)
            ax.semilogx(values, rows, MARKERS[i], color=COLOURS[i], markersize=7, label=name)
            ax.set_yticks(range(len(by_category)), list(by_category))
        ax.grid(axis="x", color=style.PALE)
        ax.set(xlabel="largest error, as a fraction of the largest entry")
        ax.invert_yaxis()
        ax.legend(loc="lower left")
