"""Verify an attention function: its forward pass, its gradients, and then what compiling shows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed
from flashcourse.gpus import Gpu
from flashcourse.lab.devices import Device
from flashcourse.verify import (
    attention_spec,
    deadline,
    fitting,
    limits,
    on_gpu,
    settings,
    signatures,
)
from flashcourse.verify import survey as surveying
from flashcourse.verify.attention_spec import AttentionSpec
from flashcourse.verify.features import WHOLE, Features, Request, Working, name_of
from flashcourse.verify.report import GRADIENTS, Launcher, Report, State, Unusable
from flashcourse.verify.signatures import Case, Dense, Paged
from flashcourse.verify.survey import Progress, Survey
from flashcourse.workbench import launching, simulation

WIDTHS = (64, 128, 32, 16, 256, 80, 96, 40)
DTYPES = ("float16", "bfloat16", "float32")
MAX_WIDTH = 512
_MOST_BUILDS = 8
"""With more configurations than this, only one head dimension is compiled, for three GPUs."""
TIMED = 4096, 4, 16
"""T, B and H."""


def _tensors_returned(function: Launcher, /, *args: Any, **kwargs: Any) -> list[bool]:
    """A probe: for each part of the result, whether it is a tensor."""
    with launching.handled_by(lambda call: None), deadline.within(surveying.CASE_SECONDS):
        return [isinstance(x, Tensor) for x in attention_spec.parts(function(*args, **kwargs))]


def _returns_lse(request: Request, function: Launcher, gpu: Gpu) -> bool:
    """On the first case that it takes."""
    signature = request.signature
    both = attention_spec.forward(signature, function, 2)
    for d in request.widths if signature.has_lse else ():
        for dtype in request.dtypes:
            for case in Working({"d": d, "dtype": dtype}, [False, True]).cases():
                try:
                    with simulation.running(gpu):
                        given = signature.tensors(case)
                        return run(both, _tensors_returned, *given, **case.options)[1:] == [True]
                except CheckFailed as failure:
                    if getattr(failure, "kind", "") in deadline.KINDS:
                        return False
    return False


def _why_no_gradients(survey: Survey, working: Working) -> str:
    case = working.case()
    try:
        with simulation.running(survey.gpu):
            given = survey.spec.arguments(case)
            there = run(survey.function, _tensors_returned, *given, **case.options)
    except CheckFailed:  # the survey will say what came of it
        return ""
    return "" if there == [True] * 3 else "It is not differentiable in q, k and v."


def _try_pass(survey: Survey, features: Features, request: Request, asked_on_import: bool) -> bool:
    """Returns whether any case passed."""
    if not features.learn():
        survey.cover("all other features", State.NOT_TRIED, 0, "No simplest case passes.")
        return False
    features.try_ordinary_inputs()
    samples, working = features.samples(), features.working
    settings.try_configurations(survey, samples)
    settings.try_other_gpus(survey, samples, asked_on_import)
    features.try_extreme_values()
    if survey.stopped:
        return False
    # Only the last sequence's offset reaches this limit, even from a tile that overhangs.
    limit = 3 * WHOLE * working.fields["d"]
    wraps = (
        [(working.case(), 0, "the row stride is large")] if type(request.signature) is Dense else []
    )
    if working.several_heads:
        is_paged = isinstance(request.signature, Paged)
        wraps.append((working.case(B=5), limit, f"the {'cache' if is_paged else 'batch'} is large"))
    limits.find_wraps(survey, wraps)
    if working.several_heads:
        _try_large_grids(survey, request.signature, working, features.is_backward)
    return True


def _try_large_grids(survey: Survey, signature: Dense, working: Working, gradients: bool) -> None:
    narrowest = min(outcome.case.d for outcome in survey.passed)

    def inputs(size: limits.Size) -> list[Tensor]:
        B, H, T = size
        tensors = signature.unset(working.case(lengths=(T,) * B, H=H, d=narrowest))
        return [*tensors, tensors[0]] if gradients else tensors

    limits.find_large_grid(survey, inputs, working.case().options, working.length(16))


def _further_features(request: Request, common: int) -> dict[str, bool]:
    """Those that may launch other kernels or need more shared memory, and whether each is required."""
    return {
        **{f"head dimension {d}": False for d in request.widths if d > common},
        "float32": False,
        "grouped heads": request.grouped_heads,
        "unequal lengths": request.unequal_lengths,
        "several queries": True,
        "dv ≠ d": bool(request.dv),
    }


def _compile(surveys: Sequence[Survey], workings: Sequence[Working], request: Request) -> None:
    """The last pass that takes a case launches the most kernels."""

    def taking(**fields: Any) -> tuple[Survey, Working] | None:
        for survey, working in zip(reversed(surveys), reversed(workings), strict=True):
            cases = (outcome.case for outcome in survey.passed)
            if any(all(getattr(case, name) == x for name, x in fields.items()) for case in cases):
                return survey, working
        return None

    survey, working = surveys[-1], workings[-1]
    usual, dtype = working.fields["d"], working.fields["dtype"]
    taken = sorted({outcome.case.d for outcome in survey.passed})
    common = max((d for d in taken if d <= max(usual, 128)), default=usual)
    compiling = fitting.Fitting(survey.report)
    large = {d: working.case(lengths=(1024,), H=2, d=d) for d in (usual, common)}
    few = len(survey.launches(large[common])) <= _MOST_BUILDS
    if not few:
        large = {common: large[common]}
    for d, case in large.items():
        on = fitting.every_gpu() if few and d == common else fitting.usual_gpus()
        compiling.table(survey, case, f"d={d}, {name_of(dtype)}", on)
    # The interpreter takes some things that the compiler does not, such as a cast of a length of 1.
    others: list[dict[str, Any]] = [{"causal": not working.masks[-1]}, {"lengths": (1,)}]
    others += [{"dtype": x} for x in (torch.float16, torch.bfloat16) if x != dtype]
    others += [{"d": d} for d in dict.fromkeys([usual, min(taken), 80]) if d not in large]
    for fields in others:
        if found := taking(**fields):
            compiling.compiles(found[0], found[1].case(**fields))
    for each in surveys:
        for feature, required in _further_features(request, common).items():
            if feature in each.examples:
                compiling.withdraw_unless_launchable(each, feature, required)
    compiling.cover()


def _time(survey: Survey, signature: Dense, case: Case, gradients: bool, device: Device) -> None:
    def sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        q, k, v = map(signature.ours, (q, k, v))
        attend = torch.nn.functional.scaled_dot_product_attention
        return signature.theirs(attend(q, k, v, is_causal=causal))

    shape = signature.unset(case)[0].shape
    given = torch.randn(3 + gradients, *shape, dtype=case.dtype, device=device.name).unbind()
    usual: Launcher = attention_spec.backward(signature, sdpa) if gradients else sdpa
    ours, theirs = (
        functools.partial(f, *given, causal=case.causal) for f in (survey.function, usual)
    )
    label = f"{case}, with gradients" if gradients else str(case)
    on_gpu.time_beside(survey.report, label, device, ours, theirs)


def _dtypes(names: Sequence[str]) -> list[torch.dtype]:
    if not names or not {*names} <= {*DTYPES}:
        raise Unusable("a dtype must be float16, bfloat16 or float32")
    return [getattr(torch, name) for name in dict.fromkeys(names)]


def _sum_up_gradients(report: Report) -> None:
    prefix = f"{GRADIENTS}, "
    rows = [row for row in report.coverage if row.feature.startswith(prefix)]
    order = [State.FAILED, State.PASSED, State.REFUSED, State.NOT_TRIED]
    first = min(rows, key=lambda row: order.index(row.state))
    cases = sum(row.cases for row in rows)
    why = "" if cases else first.why
    if failed := [row.feature.removeprefix(prefix) for row in rows if row.state is State.FAILED]:
        why = f"Forward with backward fails in: {', '.join(failed)}."
    report.cover(GRADIENTS, first.state, cases, why)


def attention(
    function: Launcher,
    reference: Callable[..., Any] | None = None,
    layout: str = "bhtd",
    grouped_heads: bool = False,
    unequal_lengths: bool = False,
    widths: Sequence[int] = WIDTHS,
    dtypes: Sequence[str] = DTYPES,
    *,
    dv: int = 0,
    kind: str = "dense",
    gpu: str = "",
    asked_on_import: bool = False,
    progress: Progress = lambda feature: None,
) -> Report:
    """`reference` is plain PyTorch with the same signature and layout, for a variant of attention.

    `asked_on_import` says that the function's module chose something for `gpu` when it was imported.
    """
    report = Report(getattr(function, "__name__", "the function"))
    signature, simulated = signatures.of(kind, layout.lower()), on_gpu.simulated(gpu)
    signature.require(function, report.function)
    if reference is not None:
        signature.require(reference, "the reference")
    if not widths or not all(2 <= d <= MAX_WIDTH for d in (*widths, dv or 2)):
        raise Unusable(f"a head dimension must be from 2 to {MAX_WIDTH}")
    tried = list(dict.fromkeys(widths)), _dtypes(dtypes)
    request = Request(signature, function, reference, *tried, grouped_heads, unequal_lengths, dv)

    outputs = ["o"]
    if _returns_lse(request, function, simulated):
        if reference is None or _returns_lse(request, reference, simulated):
            outputs.append("lse")
        else:
            report.cover("lse", State.NOT_TRIED, 0, "The reference returns no lse.")
    forward = attention_spec.forward(signature, function, len(outputs))
    survey = Survey(
        report, forward, AttentionSpec(signature, reference, outputs), simulated, progress
    )
    features = Features(survey, request)
    if not _try_pass(survey, features, request, asked_on_import):
        if survey.reference_error and not report.cases:
            raise survey.reference_error
        return report
    surveys, workings = [survey], [features.working]

    backward = attention_spec.backward(signature, function)
    spec = AttentionSpec(signature, reference, attention_spec.GRADIENTS)
    survey = Survey(report, backward, spec, simulated, progress, prefix=f"{GRADIENTS}, ")
    if signature.has_gradients and (why := _why_no_gradients(survey, workings[0])):
        report.cover(GRADIENTS, State.NOT_TRIED, 0, why)
    elif signature.has_gradients:
        features = Features(survey, request, workings[0])
        if _try_pass(survey, features, request, asked_on_import):
            surveys.append(survey)
            workings.append(features.working)
        _sum_up_gradients(report)

    _compile(surveys, workings, request)
    if asked_on_import:
        report.notes.append(
            "In every column, the choices that it made on import are those for the "
            f"{simulated.name}."
        )
    with on_gpu.leased(report) as device:
        if device:
            passes = [(each, [outcome.case for outcome in each.passed]) for each in surveys]
            on_gpu.run_compiled(report, passes, device)
            for number, each in enumerate(surveys if type(signature) is Dense else ()):
                T, B, H = TIMED
                timed = replace(workings[number].case(), lengths=(T,) * B, H=H)
                _time(each, signature, timed, gradients=bool(number), device=device)
    return report
