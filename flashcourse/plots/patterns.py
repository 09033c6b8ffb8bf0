"""Heat maps of attention weights."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm

from flashcourse.plots import style

FAINTEST = 1e-3


def weights(maps: Mapping[str, np.ndarray], finding: str, basis: str) -> None:
    """One picture for each matrix of probabilities, all on one logarithmic scale."""
    with style.figure(finding, basis, columns=len(maps), height=3.0) as axes:
        axes = np.atleast_1d(axes)
        for ax, (name, P) in zip(axes, maps.items(), strict=True):
            shown = np.maximum(P, FAINTEST)
            image = ax.imshow(shown, cmap="Blues", norm=LogNorm(FAINTEST, 1), interpolation="none")
            # A margin, or the frame would hide key 0, which is the column that matters most.
            ax.set(title=name, xlabel="key", xlim=(-0.05 * len(P), len(P)))
            ax.label_outer()
        axes[0].set_ylabel("query")
        axes[0].figure.colorbar(image, ax=list(axes), label="weight", shrink=0.7)
