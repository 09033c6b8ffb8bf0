"""Verify a function `f(q, k, v, causal=False)` that returns `o` or `(o, lse)`."""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from flashcourse.checks.attention_kernels import causes
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.core.calls import run
from flashcourse.core.checking import Crashed
from flashcourse.judging.diagnosis import Mistakes
from flashcourse.judging.kernel_spec import Expected, KernelSpec
from flashcourse.lab.devices import Device
from flashcourse.verify import cards, survey
from flashcourse.verify.coverage import Coverage, ladder
from flashcourse.verify.report import Launcher, Report
from flashcourse.verify.survey import Unusable
from flashcourse.workbench import reference as plain
from flashcourse.workbench.internals.layout import KERNEL_TYPES

WIDTHS, DTYPES = (64, 32, 128), ("float16", "float32")
MAX_WIDTH = 512
TIMED = 4096, 4, 16
"""T, B and H."""
GRADIENTS = ("dq", "dk", "dv")
_AXES = {"b": "batch", "h": "head", "t": "row", "d": "column"}
_SIGNATURE = "It must be callable as f(q, k, v, causal=False), and return o or (o, lse)."


def _require_signature(function: Launcher, role: str) -> None:
    if isinstance(function, KERNEL_TYPES) or hasattr(function, "arg_names"):
        raise Unusable(f"{role} is a kernel. Name the Python function that launches it.")
    if not callable(function):
        raise Unusable(f"{role} is a {type(function).__name__}, not a function. {_SIGNATURE}")
    try:
        inspect.signature(function).bind("q", "k", "v", causal=False)
    except (TypeError, ValueError) as error:
        raise Unusable(f"{role} has the wrong signature: {error}. {_SIGNATURE}") from None


def _parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) and result else [result]


def _forward(function: Launcher, count: int) -> Launcher:
    @functools.wraps(function)
    def forward(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Any:
        o, *lse = _parts(function(q, k, v, causal=causal))[:count]
        return (o, lse[0].float() if isinstance(lse[0], Tensor) else lse[0]) if lse else o

    return forward


def _backward(function: Launcher) -> Launcher:
    def backward(q: Tensor, k: Tensor, v: Tensor, do: Tensor, causal: bool = False) -> Any:
        inputs = [x.detach().requires_grad_() for x in (q, k, v)]
        with torch.enable_grad():
            o = _parts(function(*inputs, causal=causal))[0]
            return o.requires_grad and torch.autograd.grad(o, inputs, do, allow_unused=True)

    backward.__module__ = getattr(function, "__module__", "")  # whose lines a crash shows
    return backward


def _cannot_take(first: torch.dtype, case: Batch, crash: Crashed) -> bool:
    """A kernel that names one dtype does not compile for another, which hides nothing."""
    return case.dtype != first and "same dtype" in crash.text


@dataclass(frozen=True)
class _Plan:
    coverage: Coverage
    layout: str
    reference: Launcher | None

    def theirs(self, x: Any) -> Any:
        """From (B, H, T, d). lse is always (B, H, T)."""
        order = ["bhtd".index(axis) for axis in self.layout]
        return (
            x if x.ndim != 4 else x.permute(order) if isinstance(x, Tensor) else x.transpose(order)
        )

    def ours(self, x: Tensor) -> Tensor:
        return x.permute([self.layout.index(axis) for axis in "bhtd"])

    def oracle(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
        usual = plain.attention(q, k, v, causal)
        if self.reference is None:
            return usual
        try:
            o, *lse = _parts(self.reference(*map(self.theirs, (q, k, v)), causal=causal))
            return self.ours(o).to(q.dtype).view_as(q), lse[0] if lse else usual[1]
        except Exception as error:
            raise Unusable(
                f"the reference failed on CPU tensors in {q.dtype}: {error!r}. {_SIGNATURE}"
            ) from None

    def spec(self, outputs: Sequence[str]) -> KernelSpec[Batch]:
        gradients = "dq" in outputs

        def inputs(case: Batch) -> list[Tensor]:
            # TF32 keeps as many bits as float16, so float32 is given such values and held to that.
            values = replace(case, dtype=torch.float16).values()[: 3 + gradients]
            return [self.theirs(x.to(case.dtype)).contiguous() for x in values]

        def reference(*given: Tensor, causal: bool = False) -> dict[str, Expected]:
            dtype = given[0].dtype
            q, k, v, *do = (self.ours(x.half() if dtype == torch.float32 else x) for x in given)
            exact, allowed = plain.expected(q, k, v, do[0] if do else None, causal, self.oracle)
            dtypes = dict.fromkeys(outputs, dtype) | {"lse": torch.float32}
            return {n: Expected(self.theirs(exact[n]), allowed[n], dtypes[n]) for n in outputs}

        def variants(case: Batch, name: str) -> Mistakes:
            known = () if self.reference else causes.variants(case, name)
            return ((self.theirs(values), cause) for values, cause in known)

        return KernelSpec(
            "attention",
            inputs,
            reference,
            list(ladder(self.coverage, gradients)),
            axes=[_AXES[axis] for axis in self.layout]
            if self.layout != "bhtd"
            else [*_AXES.values()][:3],
            variants=variants,
            may_refuse=functools.partial(_cannot_take, self.coverage.dtypes[0]),
        )

    def first_result(self, answer: Launcher, outputs: Sequence[str]) -> Any:
        """On the first case that it takes."""
        spec = self.spec(outputs)
        for case in (rung.cases[0] for rung in spec.difficulties):
            try:
                return run(answer, _call, *spec.arguments(case), **case.options)
            except Crashed as crash:
                if not survey.is_refusal(crash):
                    return crash
        return None

    def passes(
        self, function: Launcher, report: Report
    ) -> list[tuple[Launcher, KernelSpec[Batch]]]:
        count = min(2, len(_parts(self.first_result(function, ["o"]))))
        if (
            self.reference
            and count == 2
            and len(_parts(self.first_result(self.reference, ["o"]))) < 2
        ):
            count = 1
            report.notes.append("The reference returns no lse, so that was not checked.")
        found = [(_forward(function, count), self.spec(["o", "lse"][:count]))]
        gradients = self.first_result(_backward(function), GRADIENTS)
        if isinstance(gradients, Crashed) or isinstance(gradients, tuple) and None not in gradients:
            found.append((_backward(function), self.spec(GRADIENTS)))
        else:
            report.notes.append("It is not differentiable, so no gradient was checked.")
        return found


def _call(answer: Launcher, /, *args: Any, **kwargs: Any) -> Any:
    """Says only which parts of the result are there."""
    result = answer(*args, **kwargs)
    return (
        tuple(None if x is None else 1 for x in result) if isinstance(result, tuple | list) else 1
    )


def _time(
    report: Report,
    plan: _Plan,
    answer: Launcher,
    gradients: bool,
    case: Batch,
    device: Device,
) -> None:
    def sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        attend = torch.nn.functional.scaled_dot_product_attention
        return plan.theirs(attend(plan.ours(q), plan.ours(k), plan.ours(v), is_causal=causal))

    shape = [case.shape["bhtd".index(axis)] for axis in plan.layout]
    given = torch.randn(3 + gradients, *shape, dtype=case.dtype, device=device.name).unbind()
    both: list[Launcher] = [answer, _backward(sdpa) if gradients else sdpa]
    ours, usual = (functools.partial(f, *given, causal=True) for f in both)
    cards.time_beside(
        report, f"{case}{', with gradients' if gradients else ''}", device, ours, usual
    )


def _plan(
    layout: str, widths: Sequence[int], dtypes: Sequence[str], *more: bool
) -> tuple[Coverage, str]:
    if sorted(layout.lower()) != sorted("bhtd"):
        raise Unusable(f"a layout is an order of the letters b, h, t and d, and not {layout!r}")
    if not widths or not all(2 <= d <= MAX_WIDTH for d in widths):
        raise Unusable(f"a width must be from 2 to {MAX_WIDTH}")
    if not dtypes or not {*dtypes} <= {*DTYPES, "bfloat16"}:
        raise Unusable("a dtype must be float16, float32 or bfloat16")
    # The interpreter has no bfloat16.
    kinds = [getattr(torch, name) for name in dict.fromkeys(dtypes) if name != "bfloat16"]
    return Coverage(list(dict.fromkeys(widths)), kinds or [torch.float16], *more), layout.lower()


def attention(
    function: Launcher,
    reference: Launcher | None = None,
    layout: str = "bhtd",
    grouped_heads: bool = False,
    unequal_lengths: bool = False,
    widths: Sequence[int] = WIDTHS,
    dtypes: Sequence[str] = DTYPES,
) -> Report:
    """`reference` is plain PyTorch with the same signature and layout, for a variant of attention."""
    report = Report(getattr(function, "__name__", "the function"))
    _require_signature(function, report.function)
    if reference is not None:
        _require_signature(reference, "the reference")
    plan = _Plan(*_plan(layout, widths, dtypes, grouped_heads, unequal_lengths), reference)
    case, main = plan.coverage.case, getattr(torch, dtypes[0])
    if "bfloat16" in dtypes:
        report.notes.append("The interpreter has no bfloat16, so only a GPU checks its values.")
    tried, passes = [], plan.passes(function, report)
    for answer, spec in passes:
        ran = survey.survey(report, answer, spec)
        tried.append((answer, spec, ran))
        if not ran:
            break
        survey.find_wrap(report, answer, spec, case(128))
        # Only the batch's offset reaches this limit, even from a tile that overhangs.
        survey.find_wrap(report, answer, spec, case(128, B=5), limit=3 * 128 * widths[0])
        if len(tried) == len(passes):  # the last one launches every kernel
            for d in dict.fromkeys([widths[0], max(widths)]):
                large = case(1024, d=d, dtype=main, causal=True)
                cards.fit(report, answer, spec, large, f"d={d}, {dtypes[0]}", d == max(widths))
    with cards.gpu(report) as device:
        if device is None:
            return report
        for gradients, (answer, spec, ran) in enumerate(tried):
            cases = ran or [case(128), case(384, causal=True)]
            if "bfloat16" in dtypes:
                cases += [replace(c, dtype=torch.bfloat16) for c in cases if not c.scores]
            cards.run_compiled(report, answer, spec, cases, device)
            timed = case(*TIMED, dtype=main, causal=True)
            _time(report, plan, answer, bool(gradients), timed, device)
    return report
