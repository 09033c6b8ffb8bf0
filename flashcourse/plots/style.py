"""The look of every plot: a title that states the finding, and a word on where its numbers are from."""

import contextlib
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.category import StrCategoryFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import Formatter, FuncFormatter, NullFormatter

from flashcourse.core.speech import in_a_plot
from flashcourse.measure import format_bytes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
ORANGE, BLUE, GREEN, PINK, SKY, YELLOW = (
    "#D55E00",
    "#0072B2",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#E69F00",
)
GREY, PALE = "#555555", "#E6E6E6"
COLOURS = (ORANGE, BLUE, GREEN, PINK, YELLOW, SKY)
MARKERS = "osD^vP"

_SETTINGS: Any = {
    "figure.dpi": 110,
    "figure.facecolor": "white",  # also under a dark theme, where the text would vanish
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "lines.linewidth": 2,
    "lines.markersize": 5,
    "legend.frameon": False,
}


@contextlib.contextmanager
def figure(finding: str, basis: str, columns: int = 1, height: float = 4.2) -> Iterator[Any]:
    """Yield the axes, then show the figure. `basis` starts with Measured, Modelled or Quoted."""
    with plt.rc_context(_SETTINGS):
        fig, axes = plt.subplots(1, columns, figsize=(8, height), layout="constrained")
        try:
            title, basis = in_a_plot(finding), in_a_plot(basis)
            width = 80 if title == finding else 70  # Cyrillic letters are wider
            fig.suptitle(textwrap.fill(title, width), x=0.01, ha="left", fontweight="bold")
            fig.supxlabel(textwrap.fill(basis, 120), x=0.01, ha="left", fontsize=8.5, color=GREY)
            yield axes
            _translate(fig)
            plt.show()
        finally:
            plt.close(fig)


def _translating(ticks: Formatter) -> Formatter:
    return FuncFormatter(lambda value, at: in_a_plot(str(ticks(value, at))))


def _translate(fig: Figure) -> None:
    for text in fig.findobj(Text):
        text.set_text(in_a_plot(text.get_text()))
    for axis in (each for ax in fig.axes for each in (ax.xaxis, ax.yaxis)):
        # A tick's label is made anew whenever the figure is drawn.
        if isinstance(old := axis.get_major_formatter(), FuncFormatter | StrCategoryFormatter):
            axis.set_major_formatter(_translating(old))


def label(
    ax: Axes, x: float, y: float, text: str, colour: str, dx: float = 6, dy: float = 0
) -> None:
    """Write `text` beside a point, `dx` and `dy` typographic points away."""
    align = "left" if dx > 0 else "right" if dx < 0 else "center"
    ax.annotate(
        text, (x, y), (dx, dy), textcoords="offset points", color=colour, ha=align, va="center"
    )


def labelled_lines(ax: Axes, xs: Sequence[float], lines: Mapping[str, Sequence[float]]) -> None:
    """One line for each entry, named at its right end. Set the axes' scales first."""
    for i, ys in enumerate(lines.values()):
        ax.plot(xs, ys, color=COLOURS[i % 6], marker=MARKERS[i % 6])
    ax.autoscale_view()
    points_per_pixel = 72 / ax.figure.dpi
    ends = [ax.transData.transform((xs[-1], ys[-1]))[1] * points_per_pixel for ys in lines.values()]
    floor = -float("inf")
    for end, (i, (name, ys)) in sorted(zip(ends, enumerate(lines.items()), strict=True)):
        height = max(end, floor)  # lines that end together get labels one above the other
        label(ax, xs[-1], ys[-1], name, COLOURS[i % 6], dx=8, dy=height - end)
        floor = height + 12


def log_x(ax: Axes, xs: Sequence[float], name: str) -> None:
    """A logarithmic axis with a plain tick at each x."""
    ax.set(xscale="log", xlabel=name)
    ax.set_xticks(xs, [f"{x:,}" for x in xs])
    ax.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)


def log_bytes_y(ax: Axes, name: str) -> None:
    ax.set(yscale="log", ylabel=name)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_bytes(value)))
    ax.yaxis.set_minor_formatter(NullFormatter())
