"""Rooflines, and memory and time against size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from flashcourse.core.speech import in_a_plot
from flashcourse.gpus import Gpu, Machine, ridge_point
from flashcourse.measure import format_bytes
from flashcourse.plots import style
from flashcourse.plots.style import COLOURS, GREY, MARKERS


def roofline(
    machine: Machine,
    intensities: Mapping[str, float],
    achieved: Mapping[str, float] | None = None,
    finding: str = "",
    basis: str = "",
) -> None:
    """Each workload sits on the roof at its intensity, or at its `achieved` FLOP/s if given."""
    ridge, achieved = ridge_point(machine), achieved or {}
    is_gpu = isinstance(machine, Gpu)
    unit, per_unit = ("TFLOP/s", 1e12) if is_gpu else ("GFLOP/s", 1e9)

    def roof(intensity: Any) -> Any:
        return np.interp(intensity, [0, ridge], [0, machine.flops_per_s]) / per_unit

    name, intensity = next(iter(intensities.items()))
    side = "memory-bound" if intensity < ridge else "compute-bound"
    where = f"the {machine.name}" if is_gpu else machine.name
    finding = finding or f"On {where}, {name} is {side}"
    roof_basis = "Modelled from the vendor's peak rates." if is_gpu else "Measured on this machine."
    with style.figure(finding, basis or roof_basis) as ax:
        low, high = min(ridge, *intensities.values()) / 6, max(ridge, *intensities.values()) * 6
        xs = np.array([low, ridge, high])
        ax.loglog(xs, roof(xs), color="black")
        ax.axvline(ridge, color=GREY, linestyle=":", linewidth=1)
        ax.axvspan(low, ridge, color=style.PALE, alpha=0.5, linewidth=0)
        rates = {
            k: achieved[k] / per_unit if k in achieved else roof(x) for k, x in intensities.items()
        }
        for i, (name, x) in enumerate(intensities.items()):
            text = f"{name}: {x:,.4g} FLOP/B" if x > 999 else f"{name}: {x:.3g} FLOP/B"
            ax.plot(x, rates[name], MARKERS[i % 6], color=COLOURS[i % 6], markersize=9, label=text)
        style.label(ax, ridge, roof(ridge), f"ridge point {ridge:.3g}", GREY, dx=-6, dy=12)
        style.label(ax, high, roof(high), f"{roof(high):.4g} {unit}", "black", dx=-2, dy=12)
        style.label(ax, low, roof(low), f"{machine.bytes_per_s / 1e9:,.0f} GB/s", "black", dx=22)
        for x, text in ((0.01, "memory-bound"), (0.99, "compute-bound")):
            align = "left" if x < 0.5 else "right"
            ax.text(x, 0.97, text, transform=ax.transAxes, color=GREY, ha=align, va="top")
        floor = min(roof(low), *rates.values()) / 1.5
        headroom = max(3.5, (roof(high) / floor) ** 0.2)  # for two lines of text, on any span
        ax.set(xlim=(low, high), ylim=(floor, roof(high) * headroom))
        ax.set(xlabel="arithmetic intensity (FLOP per byte)", ylabel=f"throughput ({unit})")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
            axis.set_minor_formatter(NullFormatter())
        ax.legend(loc="lower right", frameon=True, framealpha=1, edgecolor="white")


def memory(
    lengths: Sequence[int],
    n_bytes: Mapping[str, Sequence[float]],
    finding: str,
    basis: str,
    cards: Sequence[Gpu] = (),
    x_name: str = "sequence length T (tokens)",
) -> None:
    """Bytes against length, with the capacity of each of `cards` marked."""
    with style.figure(finding, basis) as ax:
        style.log_x(ax, lengths, x_name)
        style.log_bytes_y(ax, "memory")
        for gpu in cards:
            ax.axhline(gpu.memory_bytes, color=GREY, linestyle=":", linewidth=1)
            text = f"{gpu.name}, {gpu.memory_bytes // 2**30} GiB"
            style.label(ax, lengths[-1], gpu.memory_bytes, text, GREY, dx=-1, dy=-8)
        named = {
            f"{in_a_plot(name)}: {in_a_plot(format_bytes(ys[-1]))}": ys
            for name, ys in n_bytes.items()
        }
        style.labelled_lines(ax, lengths, named)


def block_times(
    blocks: Sequence[int], seconds: Sequence[float], naive_seconds: float, T: int
) -> None:
    best = int(np.argmin(seconds))
    finding = (
        f"Blocks of {blocks[0]} take {seconds[0] / naive_seconds:.1f} times as long as naive NumPy; "
        f"blocks of {blocks[best]} take {seconds[best] / naive_seconds:.2f} times as long"
    )
    with style.figure(
        finding, f"Measured on one core of this machine: T={T}, d=64, float64."
    ) as ax:
        style.log_x(ax, blocks, "block_q = block_k (rows)")
        ax.set(yscale="log", ylabel="time (ms)")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())
        ax.axhline(naive_seconds * 1e3, color=style.ORANGE, linestyle="--")
        style.label(ax, blocks[0], naive_seconds * 1e3, "naive", style.ORANGE, dx=1, dy=9)
        ax.plot(blocks, np.multiply(seconds, 1e3), "o-", color=style.BLUE)
        style.label(ax, blocks[0], seconds[0] * 1e3, "blocked", style.BLUE, dx=12)


def paper_comparison(figure: Mapping[str, Any]) -> None:
    """Work, traffic and time of standard attention and FlashAttention, as a paper gave them."""
    standard, flash = figure["standard"], figure["flash"]
    finding = (
        f"{flash['gflop'] / standard['gflop'] - 1:.0%} more arithmetic, "
        f"{standard['hbm_gb'] / flash['hbm_gb']:.1f} times less traffic, "
        f"{standard['ms'] / flash['ms']:.1f} times faster"
    )
    paper = figure["source"]
    basis = f"Quoted from {paper}. {figure['setting']}."
    panels = {"gflop": "arithmetic (GFLOP)", "hbm_gb": "HBM traffic (GB)", "ms": "time (ms)"}
    with style.figure(finding, basis, columns=3, height=3.4) as axes:
        for ax, (key, name) in zip(axes, panels.items(), strict=True):
            ax.bar_label(
                ax.bar(["standard", "flash"], [standard[key], flash[key]], color=COLOURS[:2])
            )
            ax.set_ylabel(name)
