"""The numbers that an 8-bit format can hold, and what rounding to them costs."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter

from flashcourse.gpus import Gpu, ridge_point
from flashcourse.plots import style


def roofs(gpu: Gpu, intensities: Mapping[str, float], finding: str) -> None:
    """The 16-bit and 8-bit rooflines, and how each workload moves. `intensities` are for 16 bits."""
    basis = f"Modelled from the {gpu.name}'s peak rates, with the 8-bit rate twice the 16-bit one."
    low, high = min(intensities.values()) / 4, max(intensities.values()) * 8

    def roof(intensity: float, gain: int) -> float:
        corner = gain * ridge_point(gpu), gain * gpu.flops_per_s / 1e12
        return float(np.interp(intensity, [0, corner[0]], [0, corner[1]]))

    with style.figure(finding, basis, height=3.8) as ax:
        for gain, name, colour in ((2, "8 bits", style.BLUE), (1, "16 bits", style.ORANGE)):
            xs = [low, gain * ridge_point(gpu), high]
            ax.loglog(xs, [roof(x, gain) for x in xs], color=colour)
            top = roof(high, gain)
            style.label(ax, high, top, f"{name}: {top:.0f} TFLOP/s", colour)
            for x in intensities.values():
                ax.plot(gain * x, roof(gain * x, gain), style.MARKERS[gain - 1], color=colour, ms=9)
        for name, x in intensities.items():
            start, end = (x, roof(x, 1)), (2 * x, roof(2 * x, 2))
            ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "shrinkA": 6, "shrinkB": 6})
            style.label(ax, *start, name, "black", dx=8 if x < ridge_point(gpu) else 0, dy=-15)
        ax.set(xlabel="arithmetic intensity (FLOP per byte)", ylabel="rate (TFLOP/s)")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))


def grids(values: Mapping[str, np.ndarray], finding: str) -> None:
    """Each format's positive values, as fractions of its largest."""
    basis = "Computed from every bit pattern of each dtype. Only the positive values are shown."
    with style.figure(finding, basis, columns=2, height=2.6) as axes:
        for ax, scale in zip(axes, ("linear", "log"), strict=True):
            rows = [np.asarray(row, float) / np.max(row) for row in values.values()]
            ax.eventplot(rows, colors=style.COLOURS[: len(rows)], linewidths=0.7, linelengths=0.7)
            ax.set(xscale=scale, xlabel=f"fraction of the largest value ({scale} axis)")
            ax.set_yticks(range(len(rows)), list(values))
            ax.invert_yaxis()


def error_table(errors: Mapping[str, Mapping[str, float]], finding: str, basis: str) -> None:
    """`errors[input][method]`, as percentages in a table that darkens with the error."""
    methods = list(next(iter(errors.values())))
    table = np.array([[row[method] for method in methods] for row in errors.values()])
    with style.figure(finding, basis, height=1.7 + 0.33 * len(table)) as ax:
        shade = LogNorm(0.003, 0.5, clip=True)
        ax.imshow(table, cmap="Oranges", norm=shade, aspect="auto")
        for (row, column), error in np.ndenumerate(table):
            colour = "white" if error > 0.1 else "black"
            ax.text(column, row, f"{error:.1%}", ha="center", va="center", color=colour)
        ax.set_xticks(range(len(methods)), [method.replace(", ", "\n") for method in methods])
        ax.set_yticks(range(len(table)), list(errors))
        ax.tick_params(length=0, labeltop=True, labelbottom=False)
        ax.spines[:].set_visible(False)
