"""Verify a function against a KernelSpec of the caller's own."""

import math
from collections.abc import Iterable
from typing import Any

from flashcourse.judging.kernel_spec import KernelSpec
from flashcourse.verify import fitting, limits, on_gpu, settings
from flashcourse.verify.report import Launcher, Report, State, Unusable
from flashcourse.verify.survey import Survey

# Moving rows far apart costs 65,536 elements for each.
_MOST_FAR_ROWS = 256


def kernel(
    function: Launcher, spec: KernelSpec[Any], large: Iterable[Any] = (), gpu: str = ""
) -> Report:
    """Try every case of `spec.difficulties`. The `large` cases, or else the largest, are compiled."""
    rungs = [rung for rung in spec.difficulties if rung.cases]
    if not rungs:
        raise Unusable("the spec has no `difficulties`, so there is no case to try")
    report = Report(getattr(function, "__name__", spec.exercise))
    survey = Survey(report, function, spec, on_gpu.simulated(gpu))
    hopeless = False
    for rung in rungs:
        name = rung.when or str(rung.cases[0])
        if hopeless:
            survey.cover(name, State.NOT_TRIED, 0, "The simplest case fails.")
            continue
        outcomes = survey.feature(name, rung)
        if any(outcome.failure for outcome in outcomes):
            survey.runner.ease(rung)
            if not survey.passed and not rung.eases:
                survey.go_on_without_wrong_outputs(outcomes)
                hopeless = not survey.passed
    cases = [outcome.case for outcome in survey.passed]
    if cases:
        settings.try_configurations(survey, cases)
        settings.try_other_gpus(survey, cases, asked_on_import=False)
        rows = {case: max(math.prod(x.shape[:-1]) for x in spec.inputs(case)) for case in cases}
        few = sorted((c for c in cases if 1 < rows[c] <= _MOST_FAR_ROWS), key=rows.__getitem__)
        limits.find_wraps(survey, [(case, 0, "the row stride is large") for case in few[:1]])
        compiling = fitting.Fitting(report)
        for case in large or [max(cases, key=lambda case: case.size)]:
            compiling.table(survey, case, str(case), fitting.every_gpu())
        compiling.cover()
    with on_gpu.leased(report) as device:
        if device:
            on_gpu.run_compiled(report, [(survey, cases)], device)
    return report
