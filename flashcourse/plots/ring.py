"""The pictures of notebook 08."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import FuncFormatter, NullFormatter

from flashcourse.plots import style
from flashcourse.plots.style import COLOURS, GREY, MARKERS


def rotation(ranks: int = 4) -> None:
    """Which shard is on which rank at each step."""
    finding = f"Keys and values move around the ring, and queries stay: {ranks} steps, {ranks - 1} transfers"
    basis = "Modelled. Each box is a rank; its colour shows which shard of K and V it holds."
    with style.figure(finding, basis, columns=ranks, height=2.9) as axes:
        angles = np.pi * 3 / 4 - 2 * np.pi * np.arange(ranks) / ranks
        spots = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        for step, ax in enumerate(axes):
            for rank, owner in enumerate(np.roll(range(ranks), step)):
                box = {"boxstyle": "round,pad=0.4", "color": COLOURS[owner % 6]}
                text = f"$Q_{rank}$\n$K_{owner}\\,V_{owner}$"
                ax.text(*spots[rank], text, ha="center", va="center", color="white", bbox=box)
                if step < ranks - 1:
                    ends = spots[rank], spots[(rank + 1) % ranks]
                    look: dict[str, Any] = {
                        "arrowstyle": "-|>",
                        "mutation_scale": 12,
                        "color": GREY,
                    }
                    ax.add_patch(FancyArrowPatch(*ends, shrinkA=22, shrinkB=22, **look))
            ax.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal", title=f"step {step}")
            ax.axis("off")


def ownership(layouts: Mapping[str, Sequence[Sequence[int]]]) -> None:
    """The causal triangle, with each row in the colour of the rank that has to compute it."""
    pairs = {
        name: [sum(int(row) + 1 for row in part) for part in layout]
        for name, layout in layouts.items()
    }
    ratios = (f"{max(n) / min(n):.1f} times the work with {name}" for name, n in pairs.items())
    finding = f"Compared with the least busy rank, the busiest has {', and '.join(ratios)}"
    basis = "Modelled. Each square is one unmasked pair of a query and a key, coloured by the query's rank."
    with style.figure(finding, basis, columns=len(layouts), height=3.8) as axes:
        for ax, (name, layout) in zip(np.atleast_1d(axes), layouts.items(), strict=True):
            owners = {int(row): rank for rank, part in enumerate(layout) for row in part}
            T = len(owners)
            grid = np.where(np.tri(T), np.array([owners[i] for i in range(T)])[:, None], np.nan)
            colours = ListedColormap(COLOURS)
            ax.pcolormesh(
                grid, cmap=colours, vmin=-0.5, vmax=5.5, edgecolors="white", linewidth=0.5
            )
            for rank, count in enumerate(pairs[name]):
                text = f"rank {rank}: {count} pairs"
                ax.text(T, 1 + rank * T / 13, text, color=COLOURS[rank % 6], ha="right", va="top")
            ax.set(
                title=name,
                xlabel="key position",
                ylabel="query position",
                ylim=(T, 0),
                aspect="equal",
            )


def work(scores: Mapping[str, Sequence[Sequence[int]]], basis: str) -> None:
    """For each layout, the scores that each rank computed, stacked by call of `attend`."""
    busiest = {name: max(map(sum, ranks)) for name, ranks in scores.items()}
    (_, before), *_, (last, after) = busiest.items()
    finding = f"With {last}, the busiest rank computes {1 - after / before:.0%} fewer scores"
    with style.figure(finding, basis, columns=len(scores), height=3.8) as axes:
        for ax, (name, ranks) in zip(axes, scores.items(), strict=True):
            for rank, steps in enumerate(ranks):
                heights = np.divide(steps, 1e6)
                bottoms = np.cumsum(heights) - heights
                ax.bar(rank, heights, bottom=bottoms, color=COLOURS[rank % 6], edgecolor="white")
            ax.set(title=name, xlabel="rank", xticks=range(len(ranks)))
            ax.set_ylim(0, max(busiest.values()) / 1e6 * 1.05)
        axes[0].set_ylabel("scores (millions), stacked by step")


def hiding(ratios: Mapping[str, Mapping[int, float]], finding: str, basis: str) -> None:
    """Time of arithmetic over time of transfer, for one step, against the rows in a shard."""
    with style.figure(finding, basis) as ax:
        lengths = sorted({n for line in ratios.values() for n in line})
        style.log_x(ax, lengths, "shard length n (rows)")
        ax.set(yscale="log", ylabel="computation time ÷ transfer time")
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())
        for i, (name, line) in enumerate(ratios.items()):
            ax.plot(
                list(line),
                list(line.values()),
                color=COLOURS[i % 6],
                marker=MARKERS[i % 6],
                label=name,
            )
        ax.axhline(1, color=GREY, linestyle=":", linewidth=1)
        text = "the transfer is hidden\nabove this line"
        style.label(ax, lengths[-1], 1, text, GREY, dx=-1, dy=-14)
        ax.legend(loc="lower right")
