"""Where a result is wrong, how its error grows, and which test catches which bug."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from flashcourse.plots import style
from flashcourse.plots.style import BLUE, GREY, ORANGE, PALE
from flashcourse.workbench.records import Launch


def _cells(ax: Any, kinds: np.ndarray, colours: Mapping[str, str]) -> None:
    """Draw a matrix whose entries number the names in `colours`."""
    rows, columns = kinds.shape
    palette = ListedColormap(list(colours.values()))
    ax.imshow(
        kinds, cmap=palette, vmin=0, vmax=len(colours) - 1, aspect="auto", interpolation="none"
    )
    if max(rows, columns) <= 64:
        ax.hlines(np.arange(rows - 1) + 0.5, -0.5, columns - 0.5, color="white", linewidth=0.7)
        ax.vlines(np.arange(columns - 1) + 0.5, -0.5, rows - 0.5, color="white", linewidth=0.7)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    keys = [Patch(color=colour, label=name) for name, colour in colours.items()]
    ax.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)


def error_map(errors: Any, limit: float, name: str) -> None:
    """Mark each element of a vector or a matrix whose error is over `limit`, or is not finite."""
    is_vector, errors = np.ndim(errors) == 1, np.atleast_2d(np.asarray(errors))
    kinds = np.where(np.isfinite(errors), errors > limit, 2)
    finding = f"{name} is wrong in {np.count_nonzero(kinds):,} of {kinds.size:,} elements"
    basis = (
        f"Measured in the interpreter, against float64. An error over {limit:.2g} counts as wrong."
    )
    with style.figure(finding, basis, height=min(3.8, 1.8 + 0.15 * len(kinds))) as ax:
        _cells(ax, kinds, {"right": PALE, "wrong": ORANGE, "NaN, inf or\nnever written": BLUE})
        ax.set(xlabel="column", ylabel="row")
        if is_vector:
            ax.set(xlabel="element", ylabel="", yticks=[])


def writers(launch: Launch, argument: str) -> None:
    """Which programs write each row of a matrix."""
    rows = launch.positions[argument]
    writes = np.zeros((len(launch.programs), len(rows)), int)
    for number, program in enumerate(launch.programs):
        for access in program.accesses:
            if access.argument == argument and access.kind != "load":
                writes[number] |= np.isin(rows, access.elements).any(axis=1)
    shared = writes.sum(0) > 1
    finding = f"Rows of {argument} with more than one writer: {shared.sum()} of {len(rows)}"
    with style.figure(finding, f"Measured by tracing {launch.kernel}.", height=2.8) as ax:
        names = {"not written": PALE, "the only writer": BLUE, "one of several": ORANGE}
        _cells(ax, writes * (1 + shared), names)
        ax.set(xlabel=f"row of {argument}", ylabel="program")


def growth(
    xs: Sequence[int], errors: Mapping[str, Sequence[float]], x_name: str, setting: str
) -> None:
    """The errors of two kernels along one axis. The first has the bug."""
    (first, bad), (second, good) = errors.items()
    finding = f"The error of {first} reaches {max(bad):.2g}; that of {second}, {max(good):.2g}"
    with style.figure(finding, f"Measured against float64: {setting}.", height=3.6) as ax:
        ax.set(xscale="log", yscale="log", xlabel=x_name, ylabel="largest error")
        style.labelled_lines(ax, xs, errors)


def rounding(errors: Mapping[str, float], bound: float, setting: str) -> None:
    """The errors of several right implementations, beside the bound on them."""
    low, high = min(errors.values()), max(errors.values())
    finding = f"Right implementations are from {low:.1e} to {high:.1e} away from float64"
    with style.figure(finding, f"Measured: {setting}.", height=3.2) as ax:
        ax.barh(list(errors), list(errors.values()), color=BLUE)
        ax.axvline(bound, color=GREY, linestyle=":", linewidth=1)
        style.label(ax, bound, 0, "ε · max |v|", GREY, dx=-4)
        ax.set(xlabel="largest error")
        ax.invert_yaxis()


def coverage(caught: Mapping[str, Sequence[bool]]) -> None:
    """For each bug, whether each test rejects it."""
    kinds = np.array(list(caught.values()), int)
    finding = f"Your tests catch {kinds.any(1).sum()} of the {len(kinds)} planted bugs"
    with style.figure(finding, "Measured by running each test on each bug.", height=3.4) as ax:
        _cells(ax, kinds, {"missed": PALE, "caught": BLUE})
        ax.set_yticks(range(len(kinds)), list(caught))
        ax.set(xlabel="your test", xticks=range(kinds.shape[1]))
