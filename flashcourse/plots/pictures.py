"""Stills of the pictures that JupyterLab and the site draw with controls."""

from collections.abc import Sequence

import numpy as np

from flashcourse import gpus
from flashcourse.plots import costs, style


def roofline(card: str = "RTX 4080", T: int = 4096, d: int = 64) -> None:
    """One head in bf16, with and without the HBM traffic of S and P."""
    if min(T, d) < 1:
        raise ValueError("T and d must be positive")
    intensities = {"naive attention": d / (2 + 2 * d / T), "S and P stay on the chip": T / 2}
    basis = f"Modelled from the vendor's peak rates: T={T}, d={d}, bf16."
    costs.roofline(gpus.gpu(card), intensities, basis=basis)


def online_softmax(scores: Sequence[float] = (1, 3, 2, 5)) -> None:
    """A bar for each step, made of the terms of l."""
    xs = np.array(scores, dtype=float)
    if xs.ndim != 1 or not 1 <= len(xs) <= 16 or not np.isfinite(xs).all():
        raise ValueError("the picture needs from 1 to 16 finite scores")
    finding = "A new maximum scales all the old terms down by the same factor"
    with style.figure(finding, "Computed from these scores. The newest term is orange.") as ax:
        for n in range(len(xs)):
            terms = np.exp(xs[: n + 1] - xs[: n + 1].max())
            colours = [style.BLUE] * n + [style.ORANGE]
            ax.bar(n, terms, bottom=terms.cumsum() - terms, color=colours, edgecolor="white")
            style.label(ax, n, terms.sum(), f"{terms.sum():.2f}", "black", dx=0, dy=8)
        ticks = [
            f"x = {x:g}\nm = {m:g}" for x, m in zip(xs, np.maximum.accumulate(xs), strict=True)
        ]
        ax.set_xticks(range(len(xs)), ticks)
        ax.set(ylabel="l, term by term")
