"""Versions of one kernel, by what the trace and the compiler count in them."""

import itertools
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from flashcourse.plots import style
from flashcourse.plots.style import BLUE, COLOURS, GREY, ORANGE, PALE
from flashcourse.workbench import assembly, tiles
from flashcourse.workbench.tally import LENGTH, TOY_SMS, Tally

_MASKED, _UNMASKED = "#333333", "#BBBBBB"
_CHANGES = {"better": BLUE, "worse": ORANGE, "within 2%": _UNMASKED}
_PER_SCORE = "loop instructions per needed score"


def _basis(tallies: Mapping[str, Tally]) -> str:
    setting = next(iter(tallies.values())).setting
    basis = f"Measured by tracing and compiling: {setting}. These are counts, not speed."
    if names := [name for name, tally in tallies.items() if tally.lacks_masked_loop]:
        basis += (
            f" The count is a little too low for {' and '.join(names)}: the compiled code has only "
            "one loop, so masked tiles are counted as unmasked."
        )
    return basis


def _tile_map(ax: Axes, name: str, tally: Tally) -> None:
    for tile in (tile for tile in tally.tiles if tile.head == tally.tiles[0].head):
        (top, bottom), (left, right) = tile.rows, tile.keys
        colour = _MASKED if tile.masked else _UNMASKED
        ax.add_patch(Rectangle((left, top), right - left, bottom - top, fc=colour, ec="w", lw=0.5))
    ax.set(xlim=(0, LENGTH), ylim=(LENGTH, 0), aspect="equal", xticks=[], yticks=[])
    ax.set(title=f"{name}\n{tally.masked_share:.0%} of tiles masked", xlabel="key", ylabel="query")


def _mixes(ax: Axes, tallies: Mapping[str, Tally]) -> None:
    floor = [0.0] * len(tallies)
    for kind, colour in zip(assembly.KINDS, (*COLOURS, PALE), strict=True):
        heights = [tally.mix[kind] for tally in tallies.values()]
        bars = ax.bar(list(tallies), heights, 0.7, bottom=floor, color=colour, label=kind)
        floor = [below + height for below, height in zip(floor, heights, strict=True)]
    ax.bar_label(bars, [f"{total:.1f}" for total in floor])
    ax.set(ylabel=_PER_SCORE, ylim=(0, 1.1 * max(floor) or 1))
    ax.tick_params(axis="x", labelrotation=20)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1, reverse=True, fontsize=8.5)


def side_by_side(tallies: Mapping[str, Tally]) -> None:
    """Each version's tiles in one head, and what its loops are made of."""
    before, *_, after = (tally.instructions for tally in tallies.values())
    finding = f"From {before:.1f} to {after:.1f} {_PER_SCORE}"
    with style.figure(finding, _basis(tallies), columns=len(tallies) + 1) as (*maps, mixes):
        for ax, (name, tally) in zip(maps, tallies.items(), strict=True):
            _tile_map(ax, name, tally)
        keys = [Patch(color=_MASKED, label="mask applied"), Patch(color=_UNMASKED, label="no mask")]
        maps[0].legend(handles=keys, loc="upper right", handlelength=1, fontsize=8, borderpad=0)
        _mixes(mixes, tallies)


def schedules(tallies: Mapping[str, Tally]) -> None:
    """Each version's programs, assigned to the SMs of a toy GPU."""
    before, *_, after = (tally.idle_share for tally in tallies.values())
    finding = f"The share of time that the SMs are idle goes from {before:.0%} to {after:.0%}"
    basis = (
        f"Modelled from the trace: {next(iter(tallies.values())).setting}. {TOY_SMS} SMs take one "
        "program at a time, in order, and every tile takes equally long. This is a count, not speed."
    )
    programs = {name: tiles.schedule(tally.work, TOY_SMS) for name, tally in tallies.items()}
    longest = max(program.stop for own in programs.values() for program in own)
    with style.figure(finding, basis, columns=len(tallies), height=3.4) as axes:
        for ax, (name, own) in zip(axes, programs.items(), strict=True):
            end = max(program.stop for program in own)
            ax.barh(range(TOY_SMS), end, color=PALE)
            for sm, start, stop in own:
                ax.barh(sm, stop - start, left=start, color=BLUE, edgecolor="white")
            title = f"{name}: ends after {end} tiles"
            ax.set(title=title, xlabel="time (tiles)", ylabel="SM", xlim=(0, longest))
            ax.invert_yaxis()


def _change(before: float, after: float, more_is_better: bool) -> str:
    if abs(after - before) <= 0.02 * before:
        return "within 2%"
    return "better" if (after > before) == more_is_better else "worse"


def steps(tallies: Mapping[str, Tally]) -> None:
    """Every version against every count. A colour compares a version with the one above it."""
    first, *_, last = tallies.values()
    finding = f"From {first.instructions:.1f} to {last.instructions:.1f} {_PER_SCORE}"
    panels = {
        "instructions\nper score": ("{:.1f}", False, lambda t: t.instructions),
        "masked\ntiles": ("{:.0%}", False, lambda t: t.masked_share),
        "FLOP\nper byte": ("{:.0f}", True, lambda t: t.intensity),
        "thread blocks\nper SM": ("{:.0f}", True, lambda t: t.build.resident.blocks),
        f"idle time of {TOY_SMS}\nSMs (modelled)": ("{:.0%}", False, lambda t: t.idle_share),
    }
    with style.figure(finding, _basis(tallies), columns=len(panels), height=3.8) as axes:
        for ax, (title, (form, more_is_better, read)) in zip(axes, panels.items(), strict=True):
            values = [read(tally) for tally in tallies.values()]
            pairs = itertools.pairwise([values[0], *values])
            colours = [_CHANGES[_change(a, b, more_is_better)] for a, b in pairs]
            bars = ax.barh(list(tallies), values, color=colours)
            ax.bar_label(bars, [form.format(value) for value in values], padding=2, color=GREY)
            ax.set(title=title, xticks=[], xlim=(0, 1.45 * max(values) or 1))
            ax.spines["bottom"].set_visible(False)
            ax.tick_params(axis="y", labelleft=ax is axes[0], length=0)
            ax.invert_yaxis()
        keys = [Patch(color=_CHANGES[name], label=name) for name in ("better", "worse")]
        axes[-1].figure.legend(handles=keys, loc="upper right", handlelength=1, ncols=2)
