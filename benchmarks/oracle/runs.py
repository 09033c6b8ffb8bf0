"""Play many terms, each in a process of its own."""

import multiprocessing
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from typer.testing import CliRunner

from autograder.cli import app
from benchmarks.oracle import playing


class Run(NamedTuple):
    seed: int
    platform: str
    size: int
    slips: Sequence[str]
    with_policies: bool = False


def flashgrade(arguments: Sequence[str]) -> tuple[int, str]:
    result = CliRunner().invoke(app, arguments)
    if result.exception and not isinstance(result.exception, SystemExit):
        return 70, f"{result.output}{result.exception!r}"
    return result.exit_code, result.output


def play(run: Run) -> playing.Outcome:
    plan = playing.make_plan(run.seed, run.platform, run.size, run.slips, run.with_policies)
    with tempfile.TemporaryDirectory() as folder:
        return playing.play(plan, Path(folder), flashgrade)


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
                *(f"\n       {text}" for text in outcome.wrong[:3]),
                flush=True,
            )
            if logs:
                text = "\n".join([*run.slips, *outcome.wrong, *outcome.log])
                (logs / f"{run.seed}-{run.platform}.txt").write_text(text, encoding="utf-8")
    return outcomes
