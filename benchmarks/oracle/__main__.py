"""Check `flashgrade` against terms whose truth is known.

python -m benchmarks.oracle terms      terms with no slips, and with several, on every platform
python -m benchmarks.oracle slips      each slip by itself
python -m benchmarks.oracle policies   terms with slip days, excuses, zeros, adjustments and two slips
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.oracle import playing
from benchmarks.oracle.runs import Run, play_all
from benchmarks.oracle.slips import SLIPS

TARGET_HELD = 0.01
SLIPS_IN_A_TERM = 6


def summary(title: str, outcomes: Sequence[playing.Outcome]) -> float:
    """Returns the share of scores that were held."""
    scores, held = sum(o.scores for o in outcomes), sum(o.held for o in outcomes)
    print(
        f"{title}: {len(outcomes)} terms, {scores} scores, {held} held ({held / scores:.1%}), "
        f"{sum(o.unsettled for o in outcomes)} unsettled, {sum(len(o.wrong) for o in outcomes)} wrong"
    )
    return held / scores


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("terms", "slips", "policies"))
    parser.add_argument("--seed", type=int, default=0, help="of the first term")
    parser.add_argument("--rounds", type=int, default=2, help="terms of each kind on each platform")
    parser.add_argument("--logs", type=Path, help="a folder for each term's commands and output")
    options = parser.parse_args()
    if options.what == "slips":
        runs = [
            Run(seed, slip.platforms[0], 6, [name])
            for seed, (name, slip) in enumerate(SLIPS.items(), options.seed)
        ]
        outcomes = play_all(runs, options.logs)
        print(f"{sum(bool(o.wrong) for o in outcomes)} of {len(runs)} slips end in a wrong grade.")
        return int(any(o.wrong or o.unsettled for o in outcomes))
    places = playing.PLATFORMS * options.rounds
    if options.what == "policies":
        runs = [
            Run(seed, p, 20, playing.some_slips(seed, p, 2, True), with_policies=True)
            for seed, p in enumerate(places, options.seed)
        ]
        summary("With policies", outcomes := play_all(runs, options.logs))
        return int(any(o.wrong or o.unsettled for o in outcomes))
    runs = [Run(seed, p, 40, ()) for seed, p in enumerate(places, options.seed)]
    runs += [
        Run(seed, p, 20, playing.some_slips(seed, p, SLIPS_IN_A_TERM))
        for seed, p in enumerate(places, options.seed + len(places))
    ]
    outcomes = play_all(runs, options.logs)
    held = summary("With no slips", outcomes[: len(places)])
    summary("With slips", outcomes[len(places) :])
    print(f"The target of {TARGET_HELD:.0%} held is {'met' if held <= TARGET_HELD else 'MISSED'}.")
    return int(held > TARGET_HELD or any(o.wrong or o.unsettled for o in outcomes))


if __name__ == "__main__":
    sys.exit(main())
