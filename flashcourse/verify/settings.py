"""Run cases that have passed again: in other autotune configurations, after tuning, on other GPUs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from flashcourse import gpus
from flashcourse.judging.diagnosis import Rung
from flashcourse.verify.report import State
from flashcourse.verify.survey import Outcome, Setting, Survey

CONFIGURATIONS, TUNING = "autotune configurations", "tuning's repeated launches"
OTHER_GPUS = "code for other GPUs"
_OTHERS = ("A100", "RTX 4080", "H100", "B200")
_REPEATED = (
    "It is right with one launch, but tuning launches it many times on the same tensors. Name what "
    "it adds to in `reset_to_zero`, and what it updates in place in `restore_value`."
)


def _with_other_configurations(first: list[Outcome], passed: Sequence[Outcome]) -> list[Outcome]:
    """A list may depend on the case, as when it is pruned by the head dimension."""
    known = {name for outcome in first for name in outcome.chooser.offered}
    found = []
    for outcome in passed:
        if outcome.chooser.offered.keys() - outcome.chooser.taken.keys() - known:
            known |= outcome.chooser.offered.keys()
            found.append(outcome)
    return found


def try_configurations(survey: Survey, cases: Sequence[Any]) -> None:
    """Configurations that differ only in their warps or stages compute the same, so one stands for all."""
    first = [survey.outcome(case) for case in cases]
    if not any(outcome.chooser.timed for outcome in survey.passed):
        return
    outcomes: list[Outcome] = []
    for usual in (*first, *_with_other_configurations(first, survey.passed)):
        most = max(Counter(kernel for kernel, _ in usual.chooser.offered).values(), default=1)
        for number in range(1, most):
            survey.begin(CONFIGURATIONS)
            outcomes.append(survey.outcome(usual.case, Setting(survey.gpu, number)))
    choosers = [outcome.chooser for outcome in (*survey.passed, *outcomes)]
    offered = {name for chooser in choosers for name in chooser.offered}
    taken = {name for chooser in choosers for name in chooser.taken}
    skipped = {name for chooser in choosers for name in chooser.skipped} - taken
    failed = any(outcome.failure or outcome.general for outcome in outcomes)
    if (missed := offered - taken - skipped) and not failed:
        why = f"The function keeps its first choice, so {len(missed)} of {len(offered)} never ran."
        survey.cover(CONFIGURATIONS, State.NOT_TRIED, 0, why)
    else:
        rung = Rung[Any]("under another autotune configuration", "")
        survey.record(CONFIGURATIONS, rung, outcomes or first)
    timed = [outcome.case for outcome in first if outcome.chooser.timed]
    if timed:
        rung = Rung("on the call that tunes it", _REPEATED, *timed[:2])
        survey.feature(TUNING, rung, settings=[Setting(survey.gpu, after_timing=True)])
    else:
        survey.cover(TUNING, State.NOT_TRIED, 0, "The function tunes only on its first call.")


def try_other_gpus(survey: Survey, cases: Sequence[Any], asked_on_import: bool) -> None:
    """Only where the function launches something else there."""
    if asked_on_import:
        why = f"It was imported on a simulated {survey.gpu.name}. Choose another GPU with --gpu."
        survey.cover(OTHER_GPUS, State.NOT_TRIED, 0, why)
        return
    if not any(outcome.asked_about_the_gpu for outcome in survey.passed):
        return
    survey.begin(OTHER_GPUS)

    def plan(case: Any, gpu: gpus.Gpu) -> list[Any]:
        return [(each.constants(), each.programs) for each in survey.launches(case, gpu)]

    outcomes, first_failing = [], ""
    for case in cases:
        plans = [plan(case, survey.gpu)]
        for gpu in map(gpus.gpu, _OTHERS):
            if (there := plan(case, gpu)) not in plans:
                plans.append(there)
                outcomes.append(survey.outcome(case, Setting(gpu)))
                if outcomes[-1].failure and not first_failing:
                    first_failing = gpu.name
    usual = [survey.outcome(case) for case in cases]
    survey.record(OTHER_GPUS, Rung(f"on a simulated {first_failing}", ""), outcomes or usual)
