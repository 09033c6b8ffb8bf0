"""What traced and compiled Triton kernels do and need."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from flashcourse.core.words import counted
from flashcourse.measure import format_bytes
from flashcourse.plots import style
from flashcourse.plots.style import BLUE, COLOURS, GREY, ORANGE, PALE, SKY
from flashcourse.workbench.compiler import Build, shared_limit_bytes
from flashcourse.workbench.records import Launch

_MOST_REGISTERS = 255


def _footprint(launch: Launch, argument: str) -> np.ndarray:
    """Programs × rows of one tensor: 0 untouched, 1 read, 2 written."""
    positions = launch.positions[argument]
    # lse has one number for each row of another argument.
    leading = [sorted(other.shape[:-1]) for other in launch.positions.values()]
    numbers = positions.ndim == 1 or sorted(positions.shape) in leading
    rows = positions.reshape(-1, 1 if numbers else positions.shape[-1])
    marks = np.zeros((len(launch.programs), len(rows)), int)
    for number, program in enumerate(launch.programs):
        for access in (a for a in program.accesses if a.argument == argument):
            touched = np.isin(rows, access.elements).any(axis=1)
            marks[number] = np.maximum(marks[number], touched * (1 if access.kind == "load" else 2))
    return marks


def footprints(launch: Launch, finding: str, setting: str, unit: str = "row") -> None:
    """Which part of each tensor each program read and wrote."""
    marks = {name: _footprint(launch, name) for name in launch.positions}
    marks = {name: grid for name, grid in marks.items() if grid.any()}
    basis = f"Measured by tracing {launch.kernel}: {setting}."
    with style.figure(finding, basis, columns=len(marks), height=3.2) as axes:
        axes = np.atleast_1d(axes)
        colours = ListedColormap([PALE, SKY, ORANGE])
        for ax, (name, grid) in zip(axes, marks.items(), strict=True):
            count, length = grid.shape
            ax.pcolormesh(
                np.arange(length + 1),
                np.arange(count + 1) - 0.5,
                grid,
                cmap=colours,
                vmin=0,
                vmax=2,
            )
            ax.hlines(np.arange(count - 1) + 0.5, 0, length, color="white", linewidth=1)
            ax.set(title=name, xlabel=unit, xticks=[0, length], yticks=[], ylim=(count - 0.5, -0.5))
        axes[0].set_ylabel("program")
        axes[0].yaxis.set_major_locator(MaxNLocator(integer=True))
        keys = [Patch(color=SKY, label="read"), Patch(color=ORANGE, label="written")]
        axes[-1].legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)


def traffic(
    lengths: Sequence[int],
    traced: Mapping[str, Sequence[int]],
    formula: Mapping[str, Sequence[int]],
    setting: str,
) -> None:
    """Traced bytes as points, on the formula's lines."""
    gap = max(abs(np.divide(traced[name], formula[name]) - 1).max() for name in traced)
    finding = f"The traced traffic is within {gap:.1%} of the formula from notebook 3"
    with style.figure(
        finding, f"Measured by tracing (points), and modelled (lines): {setting}."
    ) as ax:
        style.log_x(ax, lengths, "sequence length T (tokens)")
        style.log_bytes_y(ax, "bytes loaded and stored")
        for colour, marker, name in zip(COLOURS, style.MARKERS, traced, strict=False):
            ax.plot(lengths, formula[name], color=colour, linewidth=1)
            ax.plot(lengths, traced[name], marker, color=colour, markersize=7)
            text = f"{name}: {format_bytes(traced[name][-1])}"
            style.label(ax, lengths[-1], traced[name][-1], text, colour, dx=8)


def resources(builds: Mapping[str, Build], setting: str) -> None:
    """Shared memory and registers of one kernel, for each of several tilings on one target."""
    first = next(iter(builds.values()))
    fitting = sum(built.fits for built in builds.values())
    clean = sum(built.fits and not built.spilled_bytes for built in builds.values())
    finding = (
        f"On {first.arch}, {fitting} of {len(builds)} tile sizes fit, and {clean} of those spill no "
        "registers"
    )
    basis = f"Measured by compiling {first.kernel} for {first.arch}: {setting}."
    with style.figure(finding, basis, columns=2, height=3.8) as (shared, registers):
        bars = shared.bar(
            list(builds),
            [built.shared_bytes / 1024 for built in builds.values()],
            color=[BLUE if built.fits else ORANGE for built in builds.values()],
        )
        shared.bar_label(bars, ["" if built.fits else "too\nlarge" for built in builds.values()])
        bars = registers.bar(
            list(builds),
            [built.registers for built in builds.values()],
            color=[ORANGE if built.spilled_bytes else BLUE for built in builds.values()],
        )
        spills = [
            f"spills\n{b.spilled_bytes} B" if b.spilled_bytes else "" for b in builds.values()
        ]
        registers.bar_label(bars, spills)
        for ax, limit, name in (
            (shared, shared_limit_bytes(first.arch) // 1024, "shared memory (KiB)"),
            (registers, _MOST_REGISTERS, "registers for each thread"),
        ):
            ax.axhline(limit, color=GREY, linestyle=":", linewidth=1)
            style.label(ax, -0.45, limit, f"limit {limit}", GREY, dx=1, dy=7)
            ax.set(xlabel="BLOCK_Q × BLOCK_K", ylabel=name)
            ax.margins(y=0.2)
            ax.tick_params(axis="x", labelsize=8.5)


def losses(yours: Sequence[float], reference: Sequence[float], setting: str) -> None:
    gap = np.abs(np.subtract(yours, reference)).max()
    finding = (
        f"Over {counted(len(yours), 'step')}, the loss with your kernels stays within {gap:.0e} "
        "of PyTorch's"
    )
    steps = np.arange(1, len(yours) + 1)
    with style.figure(finding, f"Measured: {setting}.", height=3.6) as ax:
        ax.plot(steps, reference, color=BLUE, label="PyTorch's attention")
        ax.plot(steps, yours, "o", color=ORANGE, label="your kernels")
        ax.set(xlabel="training step", ylabel="loss (nats per character)")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend()
