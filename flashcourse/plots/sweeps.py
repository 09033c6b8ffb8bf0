"""Plots of a sweep. They need only its results, so a saved one can be drawn on any machine."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from flashcourse import gpus
from flashcourse.lab.results import Measurement, Results, Status
from flashcourse.lab.workloads import Workload
from flashcourse.plots import costs, style

_COLOURS = (*style.COLOURS, style.GREY, "black")
_MARKERS = style.MARKERS + "X*"


def _panels(results: Results) -> dict[str, list[Measurement]]:
    groups = results.by_setting().items()
    return {name: cells for name, cells in groups if any(c.status == Status.OK for c in cells)}


def _gap(results: Results, value: Callable[[Measurement], float | None], claim: str) -> str:
    """Fill in `claim` with the ratio of math to flash, at the longest forward pass that both ran."""
    for workload in reversed(results.shared("math", "flash")):
        math, flash = (
            c and value(c) for c in (results.cell(n, workload) for n in ("math", "flash"))
        )
        if math and flash:
            return f"At T={workload.T}, math's forward pass {claim.format(math / flash)} flash's"
    return "The backends that ran, against sequence length"


def _lines(
    ax: Axes,
    cells: Sequence[Measurement],
    backends: Sequence[str],
    value: Callable[[Measurement], float | None],
) -> None:
    style.log_x(ax, sorted({cell.workload.T for cell in cells}), "sequence length T (tokens)")
    for i, backend in enumerate(backends):
        own = [cell for cell in cells if cell.backend == backend]
        points = [(cell.workload.T, value(cell)) for cell in own if cell.status == Status.OK]
        gaps = [f" ({c.status} at {c.workload.T:,})" for c in own if c.status != Status.OK]
        if points:
            name = backend + "".join(gaps[:1])
            ax.plot(
                *zip(*points, strict=True),
                color=_COLOURS[i % 8],
                marker=_MARKERS[(i + i // 8) % 8],
                label=name,
            )
    ax.legend(fontsize=8.5)


def _draw(
    results: Results,
    value: Callable[[Measurement], float | None],
    finding: str,
    y_axis: Callable[[Axes], object],
    path: Path | None = None,
) -> None:
    panels = _panels(results)
    basis = f"Measured on {results.hardware}."
    columns = max(1, len(panels))
    with style.figure(finding if panels else "No backend ran", basis, columns) as made:
        axes = made if columns > 1 else [made]
        axes[0].figure.set_figwidth(max(8, 4 * columns))
        for ax, (setting, cells) in zip(axes, panels.items(), strict=False):
            if ax is not axes[0]:
                ax.sharey(axes[0])
            _lines(ax, cells, results.backends, value)
            ax.set_title(setting.replace(", ", "\n", 1))
        y_axis(axes[0])
        if path:
            axes[0].figure.savefig(path, dpi=150)


def times(results: Results) -> None:
    def y_axis(ax: Axes) -> None:
        ax.set(yscale="log", ylabel="time (ms)")
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())

    finding = _gap(results, lambda cell: cell.seconds, "takes {:.1f} times as long as")
    _draw(results, lambda cell: cell.seconds and cell.seconds * 1e3, finding, y_axis)


def memory(results: Results) -> None:
    finding = _gap(results, lambda cell: cell.peak_bytes, "needs {:,.0f} times as much memory as")
    _draw(
        results,
        lambda cell: cell.peak_bytes,
        finding,
        lambda ax: style.log_bytes_y(ax, "peak memory, excluding the inputs"),
    )


def machines(sweeps: Sequence[Results]) -> None:
    """Several sweeps together: the rate of the fastest fused forward pass, and its lead over math."""
    curves = [(results, points) for results in sweeps if (points := _fastest_fused(results))]
    if not curves:
        print("No fused backend ran in any of these sweeps.")
        return
    leads = [
        [(c.workload.T, x) for c in cells if (x := r.speedup(c.backend, "math", c.workload))]
        for r, cells in curves
    ]
    best = sorted(max(x for _, x in lead) for lead in leads if lead)
    finding = "The fastest fused forward pass on each machine"
    if best:
        spread = f"{best[0]:.1f} to {best[-1]:.1f}" if len(best) > 1 else f"{best[0]:.1f}"
        finding = f"At best, a fused kernel is {spread} times as fast as the math backend"
    basis = "Measured. Each point is the fastest exact, fused backend at that sequence length."
    basis += " A speedup is shown only where the math backend fits in memory."
    with style.figure(finding, basis, 2, height=4.6 + 0.3 * len(curves)) as (rate, gain):
        for i, ((results, cells), lead) in enumerate(zip(curves, leads, strict=True)):
            look = {"color": _COLOURS[i % 8], "marker": _MARKERS[i % 8]}
            name = f"{results.hardware}, {results.created[:10]}\n{cells[0].workload.setting}"
            rates = [(cell.flops_per_s or 0) / 1e12 for cell in cells]
            rate.plot([cell.workload.T for cell in cells], rates, label=name, **look)
            gain.plot([T for T, _ in lead], [x for _, x in lead], **look)
        lengths = sorted({cell.workload.T for _, cells in curves for cell in cells})
        for ax in (rate, gain):
            style.log_x(ax, lengths[:: 1 + len(lengths) // 7], "sequence length T (tokens)")
        gain.sharex(rate)
        rate.set(yscale="log", ylabel="useful throughput (TFLOP/s)")
        rate.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        rate.yaxis.set_minor_formatter(FuncFormatter(lambda value, _: _if_narrow(rate, value)))
        gain.set(ylabel="speedup over the math backend", ylim=(0, None))
        legend = rate.legend(loc="upper left", bbox_to_anchor=(0, -0.16), fontsize=8.5)
        legend.set_in_layout(False)  # it is wider than its panel, so room is made by hand
        rate.xaxis.label.set_text(rate.get_xlabel() + "\n" * (1 + 2 * len(curves)))


def _if_narrow(ax: Axes, value: float) -> str:
    """A logarithmic axis that spans less than a power of ten may have no major tick."""
    low, high = ax.get_ylim()
    return f"{value:.2g}" if high < 10 * low else ""


def _fastest_fused(results: Results) -> list[Measurement]:
    """The fastest fused backend at each length of the first forward setting, shortest first."""
    cells = [cell for cell in results.measured() if cell.backend not in ("math", "sage")]
    cells = [cell for cell in cells if cell.workload.setting == cells[0].workload.setting]
    slowest_first = sorted(cells, key=lambda cell: (cell.workload.T, -(cell.seconds or 0)))
    return list({cell.workload.T: cell for cell in slowest_first}.values())


def save_rates(results: Results, path: Path, finding: str = "") -> None:
    """Write each backend's useful FLOP/s against T to an image file, with no window."""
    plt.switch_backend("Agg")
    unit, per_unit = ("TFLOP/s", 1e12) if results.devices[0].is_gpu else ("GFLOP/s", 1e9)
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*non-interactive")
        _draw(
            results,
            lambda cell: cell.flops_per_s and cell.flops_per_s / per_unit,
            finding or _gap(results, lambda cell: cell.seconds, "takes {:.1f} times as long as"),
            lambda ax: ax.set(ylabel=f"useful throughput ({unit})", ylim=(0, None)),
            path,
        )


def roofline(
    results: Results,
    workload: Workload,
    intensities: Mapping[str, float],
    flops_per_s: Mapping[str, float],
) -> None:
    """The backends' measured rates on one workload, under the roof of the sweep's device."""
    roof = results.roof
    if roof is None:
        print("This sweep has no roofline: measuring the device's peak rates failed.")
        return
    shares = {name: rate / roof.flops_per_s for name, rate in flops_per_s.items()}
    best, worst = max(shares, key=shares.__getitem__), min(shares, key=shares.__getitem__)
    costs.roofline(
        roof if roof.measured else gpus.gpu(roof.name),
        intensities,
        flops_per_s,
        finding=(
            f"{best} reaches {shares[best]:.0%} of the peak throughput, "
            f"and {worst} reaches {shares[worst]:.0%}"
        ),
        basis=(
            f"Measured throughput on {results.hardware}: {workload}. Intensities are modelled. "
            f"The roofline is {'measured' if roof.measured else 'quoted from the vendor'}."
        ),
    )


def self_times(
    summaries: Mapping[str, Mapping[str, Sequence[float]]], on_gpu: bool, basis: str
) -> None:
    """Where each backend's time goes. A summary maps a name to (calls, self time in ns)."""
    calls = {name: int(sum(n for n, _ in summary.values())) for name, summary in summaries.items()}
    counts = ", ".join(f"{name} {n}" for name, n in calls.items())
    finding = f"{'Kernel launches' if on_gpu else 'Operator calls'} in one attention call: {counts}"
    rows: list[tuple[str, float, str]] = []
    for i, (backend, summary) in enumerate(summaries.items()):
        ranked = sorted(summary.items(), key=lambda item: -item[1][1])
        total = sum(ns for _, ns in summary.values())
        large = [(name, n, ns) for name, (n, ns) in ranked[:6] if ns > 0.02 * total]
        if rest := ranked[len(large) :]:
            large.append(
                ("all others", sum(n for _, (n, _) in rest), sum(ns for _, (_, ns) in rest))
            )
        rows += [
            (f"{backend}: {_short(name)} ×{n:g}", ns / 1e6, _COLOURS[i % 8])
            for name, n, ns in large
        ]
    with style.figure(finding, basis, height=1.6 + 0.27 * len(rows)) as ax:
        for y, (_, ms, colour) in enumerate(rows):
            ax.bar_label(ax.barh(y, ms, color=colour), fmt="%.3g", padding=3)
        ax.set_yticks(range(len(rows)), [name for name, _, _ in rows], fontsize=8.5)
        ax.set_xlabel("self time (ms)")
        ax.invert_yaxis()


def _short(name: str) -> str:
    """A CUDA kernel's name is a C++ template, hundreds of characters long."""
    name = re.sub(r"void |\(anonymous namespace\)::|\w+::", "", name)
    return name if len(name) <= 48 else f"{name[:47]}…"
