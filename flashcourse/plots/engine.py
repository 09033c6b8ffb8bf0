"""Pictures of notebook 14: the steps of a serving engine, and the curve of soft-capping."""

from collections.abc import Mapping, Sequence

from matplotlib.patches import Patch

from flashcourse.models.engine import Chunk
from flashcourse.plots import style
from flashcourse.plots.style import BLUE, GREY, ORANGE


def steps(schedule: Sequence[Sequence[Chunk]], budget: int) -> None:
    """Each step's batch, as the kernel received it."""
    mixed = sum(len({chunk.decodes for chunk in step}) == 2 for step in schedule)
    finding = f"Prefill and decoding share a launch in {mixed} of the {len(schedule)} steps"
    basis = (
        "Measured: the batches that the engine gave to your kernel. A label gives the request's "
        "letter, and the positions of its new tokens."
    )
    with style.figure(finding, basis, height=1.6 + 0.4 * len(schedule)) as ax:
        for number, step in enumerate(schedule):
            left = 0
            for request, start, stop, decodes in step:
                count = stop - start
                ax.barh(number, count, left=left, color=ORANGE if decodes else BLUE, ec="white")
                span = f"{start}–{stop - 1}" if count > 1 else start
                text = f"{chr(ord('A') + request)} {span}"
                ax.text(left + count / 2, number, text, ha="center", va="center", color="white")
                left += count
        ax.set(xlim=(0, budget), ylim=(len(schedule) - 0.5, -0.5), yticks=range(len(schedule)))
        ax.set(xlabel=f"tokens in the batch (the budget is {budget})", ylabel="step")
        keys = [Patch(color=BLUE, label="prefill"), Patch(color=ORANGE, label="decoding")]
        ax.legend(handles=keys, loc="lower right")


def capping(scores: Sequence[float], curves: Mapping[str, Sequence[float]], cap: float) -> None:
    finding = f"Soft-capping barely changes small scores, and keeps large ones within ±{cap:g}"
    with style.figure(finding, "Modelled: from the formulas.", height=3.2) as ax:
        ax.plot(scores, scores, color=GREY, linestyle=":", linewidth=1, label="unchanged")
        for (name, ys), colour, dashes in zip(
            curves.items(), (ORANGE, BLUE), ("--", "-"), strict=True
        ):
            ax.plot(scores, ys, color=colour, linestyle=dashes, label=name)
        ax.set(xlabel="score", ylabel="score after the change", ylim=(-1.5 * cap, 1.5 * cap))
        ax.legend(loc="lower right")
