"""The spec of one pass of anybody's attention function: its inputs, and what it should give."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashcourse.checks.attention_kernels import causes
from flashcourse.core.answer import Answer
from flashcourse.judging.diagnosis import Mistakes
from flashcourse.judging.kernel_rules import Cause, Observation
from flashcourse.judging.kernel_spec import Expected, KernelSpec, Trial
from flashcourse.verify.report import Launcher, Unusable
from flashcourse.verify.signatures import Case, Dense
from flashcourse.workbench import reference
from flashcourse.workbench.layouts import laid_out

GRADIENTS = ("dq", "dk", "dv")
# TF32 keeps as many bits as float16. The first of these that a kernel multiplies in decides.
_PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16, "tf32": torch.float16}
_OUTWEIGHED = (
    "The masked key gets all the weight, although the mask works for ordinary scores. Replace a "
    "masked score with -inf, rather than adding a number to it."
)


def parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) and result else [result]


def _with_names(wrapper: Launcher, names: Sequence[str]) -> Launcher:
    """A finding speaks of an input by its parameter's name."""
    kind = inspect.Parameter.POSITIONAL_ONLY
    vars(wrapper)["__signature__"] = inspect.Signature([inspect.Parameter(n, kind) for n in names])
    return wrapper


def forward(signature: Dense, function: Launcher, outputs: int) -> Launcher:
    """Called with a case's tensors, it returns o, or o and lse."""

    def called(*tensors: Tensor, causal: bool = False) -> Any:
        o, *lse = parts(signature.call(function, tensors, causal))[:outputs]
        o = signature.defined(o, tensors)
        return (o, lse[0].float() if isinstance(lse[0], Tensor) else lse[0]) if lse else o

    return _with_names(called, signature.names)


def backward(signature: Dense, function: Launcher) -> Launcher:
    """Called with a case's tensors and do, it returns the three gradients."""

    def called(*given: Tensor, causal: bool = False) -> Any:
        inputs = [x.detach().requires_grad_() for x in given[:3]]
        with torch.enable_grad():
            o = parts(signature.call(function, [*inputs, *given[3:-1]], causal))[0]
            if not o.requires_grad:
                return None
            return torch.autograd.grad(o, inputs, given[-1], allow_unused=True)

    return _with_names(called, [*signature.names, "do"])


class AttentionSpec(KernelSpec[Case]):
    def __init__(
        self, signature: Dense, own_reference: Launcher | None, outputs: Sequence[str]
    ) -> None:
        self._signature, self._own, self._outputs = signature, own_reference, outputs
        self._gradients = "dq" in outputs
        super().__init__(
            "attention",
            self._inputs,
            self._oracle,
            axes=signature.axes,
            variants=self._variants,
            mistake=self._outweighed,
        )

    def _inputs(self, case: Case) -> list[Tensor]:
        """float32 gets values that float16 holds, so that TF32 loses nothing on the way in."""
        held = replace(case, dtype=torch.float16) if case.dtype == torch.float32 else case
        tensors = self._signature.tensors(held)
        if self._gradients:
            tensors.append(self._signature.output_gradient(held))
        return [x.to(case.dtype) if x.is_floating_point() else x for x in tensors]

    def arguments(self, case: Case, device: str = "cpu") -> tuple[Any, ...]:
        """Indices stay contiguous."""
        tensors = [x.to(device) for x in self.inputs(case)]
        floats = iter(laid_out(case.layout, *(x for x in tensors if x.is_floating_point())))
        return tuple(next(floats) if x.is_floating_point() else x for x in tensors)

    def _oracle(self, tensors: Sequence[Tensor], causal: bool) -> tuple[Tensor, Tensor]:
        o, lse = self._signature.plain(tensors, causal)
        if self._own is None:
            return o, lse
        try:
            own, *own_lse = parts(self._signature.call(self._own, tensors, causal))
            own = self._signature.defined(own.to(o.dtype).view_as(o), tensors)
            return own, own_lse[0].detach() if own_lse and self._signature.has_lse else lse
        except Exception as error:
            raise Unusable(
                f"the reference failed on CPU tensors in {o.dtype}: {error!r}. It must be callable "
                f"as {self._signature.usage}."
            ) from None

    def expected(self, case: Case, precision: torch.dtype | None = None) -> Mapping[str, Expected]:
        """With the tolerance of `precision`. Until a trace says more, float32 may mean TF32."""
        precision = precision or (torch.float16 if case.dtype == torch.float32 else case.dtype)
        q, k, v, *rest = self.inputs(case)
        do = rest.pop() if self._gradients else None

        def results(dtype: torch.dtype) -> dict[str, Tensor]:
            return reference.plain(
                q.to(dtype),
                k.to(dtype),
                v.to(dtype),
                None if do is None else do.to(dtype),
                case.causal,
                lambda q, k, v, causal: self._oracle([q, k, v, *rest], causal),
            )

        exact, rounded = results(torch.float64), results(precision)
        largest = float(exact["lse"].nan_to_num(0, 0, 0).abs().max())
        allowed = reference.allowed_errors(exact, rounded, q.to(precision), k, largest)
        if do is not None and case.scores == "large do":
            # Plain PyTorch's weights are exactly 1 here. Rounded ones keep the terms from cancelling.
            allowed["dv"] += torch.finfo(precision).eps * float(do.abs().max()) * case.T**0.5
        dtypes = dict.fromkeys(self._outputs, case.dtype) | {"lse": torch.float32}
        return {name: Expected(exact[name], allowed[name], dtypes[name]) for name in self._outputs}

    def trial(self, answer: Answer, case: Case) -> Trial:
        """A kernel is held to the precision that its own products ask for."""
        trial = super().trial(answer, case)
        operands = trial.seen.operands
        asked = next((dtype for name, dtype in _PRECISIONS.items() if name in operands), None)
        if case.dtype == torch.float32 or asked == torch.bfloat16 != case.dtype:
            return Trial(trial.seen, self.expected(case, asked or case.dtype))
        return trial

    def _variants(self, case: Case, name: str) -> Mistakes:
        if self._own is None and type(self._signature) is Dense and case.T <= 512:
            for values, cause in causes.variants(case, name):
                yield self._signature.theirs(values), cause

    def _outweighed(
        self, case: Case, name: str, got: np.ndarray, right: np.ndarray, seen: Observation
    ) -> Cause | None:
        if case.scores != "future" or name != "o":
            return None
        last_value = case.values()[2][0, 0, -1].double().numpy()
        rows = (
            got if type(self._signature) is not Dense else self._signature.ours(torch.tensor(got))
        )
        row_before = np.asarray(rows).reshape(-1, len(last_value))[-2]
        return (_OUTWEIGHED, None) if np.allclose(row_before, last_value, atol=0.02) else None
