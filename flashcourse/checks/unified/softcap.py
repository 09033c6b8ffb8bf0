"""Checks of `softcap_attention`."""

from dataclasses import replace

import torch

from flashcourse.checks.attention_kernels.difficulties import with_fields
from flashcourse.checks.unified import kernel
from flashcourse.checks.unified.cases import Step
from flashcourse.checks.unified.features import FeatureSpec
from flashcourse.checks.unified.spec import computed
from flashcourse.core.answer import Answer
from flashcourse.judging.diagnosis import Mistakes, Rung


def _mistakes(case: Step) -> Mistakes:
    if not (cap := case.softcap):
        return
    scale = case.scale or case.d**-0.5
    for change, cause in (
        (lambda s: s.clamp(-cap, cap), "The scores are clipped. Soft-capping is a smooth curve."),
        (lambda s: torch.tanh(s / cap), "The result of tanh is not multiplied by the cap."),
        (lambda s: cap * torch.tanh(s), "The score is not divided by the cap before tanh."),
        (
            lambda s: cap * torch.tanh(s / cap / 2),
            "Your formula gives tanh(x / 2) in place of tanh(x). Check the factor in the exponent.",
        ),
        (lambda s: cap * torch.tanh(s.abs() / cap), "Negative scores lose their sign."),
        (lambda s: -cap * torch.tanh(s / cap), "The capped scores have the wrong sign."),
        (
            lambda s: scale * cap * torch.tanh(s / scale / cap),
            "The scores are capped before they are scaled. In unified_kernel, `s` must already "
            "include `scale`.",
        ),
    ):
        yield computed(case, cap=change), cause


def _non_finite(case: Step) -> str:
    if not case.softcap:
        return kernel.non_finite(case)
    return (
        "In float32, exp overflows above about 88, and inf / inf is NaN. Write tanh so that an "
        "infinite exponential gives +1 or -1, or so that no exponent is positive."
    )


def _require_a_cap(answer: Answer) -> None:
    _SPEC.require_effect(answer, _SPEC.simplest, "softcap", "`soft_cap` must return new scores.")


_SPEC = FeatureSpec(
    "softcap_attention",
    [
        Rung(
            "with a soft cap",
            "Each scaled score s becomes softcap × tanh(s / softcap). The mask comes afterwards, "
            "in `accumulate`: the cap would turn a score of -inf into -softcap.",
            Step((12,), softcap=2.0),
            Step((12,), softcap=50.0, scale=2.0),
            owner="formula",
        ),
        Rung(
            "when the scores are far beyond the cap",
            "Such a score must become +softcap or -softcap.",
            *(Step((12,), softcap=2.0, scores=scores) for scores in ("high", "low", "spread")),
            owner="large",
            eases=[with_fields("on ordinary values", scores="")],
        ),
    ],
    _require_a_cap,
    _mistakes,
    _non_finite,
)
formula = _SPEC.values_check("the scores are capped", "formula")
large = _SPEC.values_check("scores far beyond the cap do not overflow", "large")
method = _SPEC.last_check("it compiles", replace(kernel.COMPILED, softcap=50.0))
