"""Checks of `sink_attention`."""

from dataclasses import replace

import torch

from flashcourse.checks.unified import kernel
from flashcourse.checks.unified.cases import Step
from flashcourse.checks.unified.features import FeatureSpec
from flashcourse.checks.unified.spec import computed, ease
from flashcourse.core.answer import Answer
from flashcourse.judging.diagnosis import Mistakes, Rung


def _mistakes(case: Step) -> Mistakes:
    if not case.sinks:
        return
    sinks = torch.tensor(case.sinks, dtype=torch.float64)
    cause = "The sink's weight is exp(sink) times too large. Remember that l is measured from m."
    yield computed(case, sinks=2 * sinks), cause
    yield computed(case, sinks=0 * sinks), "Every sink counts as a score of 0."
    if case.H > 1:
        yield computed(case, sinks=sinks[:1].expand(case.H)), "Every row uses the sink of head 0."


def _non_finite(case: Step) -> str:
    if not case.sinks:
        return kernel.non_finite(case)
    return "exp(sink) is out of float32's range here. Choose m so that you need not compute it."


def _require_a_sink(answer: Answer) -> None:
    cause = "m is only the reference value, and it cancels. The sink's weight must be counted in l."
    _SPEC.require_effect(answer, _SPEC.simplest, "sinks", cause)


def _same_sink(case: Step) -> Step:
    return replace(case, sinks=case.sinks[:1] * len(case.sinks))


def _ordinary(case: Step) -> Step:
    return replace(case, scores="", sinks=tuple(max(-3.0, min(x, 3.0)) for x in case.sinks))


_SPEC = FeatureSpec(
    "sink_attention",
    [
        Rung(
            "with a sink",
            "Return the state of a row that has seen exactly one key, whose score is the sink.",
            Step((12,), sinks=(1.5,)),
            Step((70,), sinks=(-0.5,)),
            owner="weight",
        ),
        Rung(
            "when each head has its own sink",
            "`heads` gives the query head of each row, and each query head has one sink.",
            Step((5,), H=2, sinks=(2.0, -1.0)),
            Step((5,), H=4, kv_heads=2, sinks=(2.0, -1.0, 0.5, 3.0)),
            owner="heads",
            eases=[ease("with one sink for all heads", _same_sink)],
        ),
        Rung(
            "when the sink is far from zero",
            "The sink is a score like any other, so it must take part in the running maximum.",
            Step((12,), sinks=(301.0,), scores="high"),
            Step((12,), sinks=(-299.0,), scores="low"),
            owner="far",
            eases=[ease("on ordinary values", _ordinary)],
        ),
    ],
    _require_a_sink,
    _mistakes,
    _non_finite,
)
weight = _SPEC.values_check("the sink takes its share of the weight", "weight")
heads = _SPEC.values_check("each query head has its own sink", "heads")
far = _SPEC.values_check("a sink far from zero does not overflow", "far")
method = _SPEC.last_check("it compiles", replace(kernel.COMPILED, sinks=(0.0, 1.0, 2.0, 3.0)))
