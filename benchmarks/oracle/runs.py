"""Play many terms, each in a process of its own, with this checkout's `flashgrade` or another's."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from typer.testing import CliRunner

from benchmarks.oracle import playing


class Run(NamedTuple):
    seed: int
    platform: str
    size: int
    slips: Sequence[str]
    checkout: Path | None
    with_policies: bool = False


def flashgrade(arguments: Sequence[str]) -> tuple[int, str]:
    from autograder.cli import app

    result = CliRunner().invoke(app, arguments)
    if result.exception and not isinstance(result.exception, SystemExit):
        return 70, f"{result.output}{result.exception!r}"
    return result.exit_code, result.output


def play(run: Run) -> playing.Outcome:
    if run.checkout:
        sys.path.insert(0, str(run.checkout))
        os.environ["PYTHONPATH"] = str(run.checkout)
    plan = playing.make_plan(run.seed, run.platform, run.size, run.slips, run.with_policies)
    with tempfile.TemporaryDirectory() as folder:
        outcome = playing.play(plan, Path(folder), flashgrade, answers=not run.checkout)
    if run.checkout and len(run.slips) == 1:  # an old grader may also fail on the rest of the class
        outcome.wrong = [(s, text) for s, text in outcome.wrong if s in (None, *plan.involved)]
    return outcome


def play_all(runs: Sequence[Run], logs: Path | None) -> list[playing.Outcome]:
    outcomes, context = [], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=context, max_tasks_per_child=1) as pool:
        for run, outcome in zip(runs, pool.map(play, runs), strict=True):
            outcomes.append(outcome)
            slips = run.slips[0] if len(run.slips) == 1 else f"{len(run.slips)} slips"
            slips += ", with policies" if run.with_policies else ""
            print(
                f"{run.seed:4} {run.platform:12} {slips:52} {outcome.scores:3} scores, {outcome.held:2} "
                f"held, {outcome.unsettled} unsettled, {len(outcome.wrong)} wrong",
                *(f"\n       {text}" for _, text in outcome.wrong[:3]),
                flush=True,
            )
            if logs:
                text = "\n".join([*run.slips, *(text for _, text in outcome.wrong), *outcome.log])
                (logs / f"{run.seed}-{run.platform}.txt").write_text(text, encoding="utf-8")
    return outcomes
