"""What a Triton exercise asks for, and how an answer is held to it."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from flashcourse import gpus
from flashcourse.core import checking
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed, NotStarted
from flashcourse.core.results import unpack
from flashcourse.judging import diagnosis, fairness, kernel_rules
from flashcourse.judging.diagnosis import Mistakes, Rung, Wrong
from flashcourse.judging.kernel_rules import Cause, Observation
from flashcourse.judging.runner import Runner, Scope
from flashcourse.judging.spec import Rule, Spec
from flashcourse.workbench.layouts import BROADCAST, in_words, laid_out
from flashcourse.workbench.tolerance import allowed_error


class KernelCase(Protocol):
    """What a KernelSpec reads from a case. `Operands` explains the fields."""

    def __hash__(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def layout(self) -> int: ...
    @property
    def special(self) -> object: ...
    @property
    def options(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Operands:
    """A case for any kernel, by the names of its sizes."""

    sizes: Mapping[str, int]
    dtype: torch.dtype = torch.float32
    layout: int = 0
    """0 is contiguous; 1 and 2 are not; with `BROADCAST`, all the rows are one."""
    seed: int = 0
    special: str = ""
    """Words for values that are not ordinary ones, which the spec's `inputs` then makes."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The call's keyword arguments."""

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def size(self) -> int:
        return math.prod(self.sizes.values())

    def random(self, *shapes: Iterable[str]) -> list[Tensor]:
        """A tensor for each shape, which names its sizes: "MK" is M×K."""
        rng = np.random.default_rng([self.seed, *self.sizes.values()])
        arrays = (rng.standard_normal([self.sizes[name] for name in shape]) for shape in shapes)
        tensors = [torch.from_numpy(array).to(self.dtype) for array in arrays]
        return [x[:1].expand_as(x).clone() if self.layout == BROADCAST else x for x in tensors]

    def __str__(self) -> str:
        parts = [f"{name}={value}" for name, value in {**self.sizes, **self.options}.items()]
        parts += [str(self.dtype).split(".")[1], in_words(self.layout), self.special]
        return ", ".join(filter(None, parts))


K = TypeVar("K", bound=KernelCase)
TraceRule = Callable[[Observation, Any], None]
"""Raises CheckFailed if a call, on that case, broke it."""


class Expected(NamedTuple):
    exact: Tensor
    """In float64."""
    allowed: float
    """The largest error."""
    dtype: torch.dtype


class Trial(NamedTuple):
    seen: Observation
    expected: Mapping[str, Expected]


def against(function: Callable[..., Any], *names: str) -> Callable[..., dict[str, Expected]]:
    """The reference that plain PyTorch gives, with a few times its own error. Name several outputs."""

    def outputs(*args: Tensor, **options: Any) -> Sequence[Tensor]:
        result = function(*args, **options)
        return [result] if isinstance(result, Tensor) else result

    def expect(exact: Tensor, plain: Tensor) -> Expected:
        if not plain.is_floating_point():
            return Expected(exact.double(), 0.0, plain.dtype)
        size = float(exact.abs().max())
        return Expected(exact, allowed_error(exact, plain, plain.dtype, size, size), plain.dtype)

    def reference(*args: Tensor, **options: Any) -> dict[str, Expected]:
        wide = (x.double() if x.is_floating_point() else x for x in args)
        found = map(expect, outputs(*wide, **options), outputs(*args, **options))
        return dict(zip(names or ["the result"], found, strict=True))

    return reference


def _explains(rung: Rung[Any], failed: Rung[Any], case: Any) -> bool:
    """A failure is not explained by a case with an option that it did not have."""
    return any({*other.options} <= {*case.options} for other in rung.cases)


def _in_float32(x: Any) -> Any:
    return x.float() if isinstance(x, Tensor) and x.is_floating_point() else x


def raise_first(faults: Iterable[Wrong], scope: Scope) -> None:
    """The first that is not excused. A wrong output has been compared with the excused mistakes."""
    for fault in faults:
        if fault.output or not fault.mistakes & scope.excused:
            raise fault


class KernelSpec(Spec[K]):
    """A Spec whose cases are run under the tracer. Keywords that are not named here are Spec's.

    inputs      From a case to the answer's arguments, contiguous. The case's layout is applied later.
    reference   Is called as the answer is, and gives each output by name, in the order returned.
    rules       Each is held against the trace of every call.
    mistake     The cause, if any, that an output's name, its values and the right ones show.
    axes        Names the outputs' axes, for saying where an error is.
    variants    What an output would be after each known mistake.
    """

    def __init__(
        self,
        exercise: str,
        inputs: Callable[[K], Sequence[Any]],
        reference: Callable[..., Any],
        difficulties: Iterable[Rung[K]] = (),
        rules: Sequence[TraceRule] = (),
        mistake: Callable[[K, str, np.ndarray, np.ndarray, Observation], Cause | None] = (
            lambda *_: None
        ),
        axes: Sequence[str] = (),
        variants: Callable[[K, str], Mistakes] = lambda *_: iter(()),
        spare: int = 0,
        **keywords: Any,
    ) -> None:
        super().__init__(
            exercise,
            self._examine,
            list(difficulties),
            attempted=self._multiplies,
            explains=_explains,
            on_crash=diagnosis.no_advice,
            spare=spare,
            **keywords,
        )
        self.inputs, self.reference, self.rules = inputs, reference, rules
        self.mistake, self.axes, self.variants = mistake, axes, variants

    def compiles(
        self, answer: Callable[..., object], case: K, claim: str = kernel_rules.FITS
    ) -> None:
        """For a test cell. Nothing is run, so the case may be large."""
        require = checking.check(self.exercise, claim)(kernel_rules.require_compiles)
        require(answer, *self.arguments(case), **case.options)

    def require_compiles(
        self, answer: Answer, targets: Sequence[str], *args: Any, **kwargs: Any
    ) -> None:
        """For the GPUs named. An error in 16 bits that another test reports is not charged again."""
        for gpu in map(gpus.gpu, targets):
            try:
                kernel_rules.require_compiles_for(gpu, answer, *args, **kwargs)
            except CheckFailed as failure:
                if not self._is_reported(answer, failure):
                    raise
                kernel_rules.compiled(gpu, answer, *map(_in_float32, args), **kwargs)
                answer.note(f"{fairness.ELSEWHERE} It was compiled in float32.")

    def require_rules(self, answer: Answer, *rules: Rule) -> None:
        """A rule is also passed over if it meets a compile error that another test reports."""

        def unless_reported(rule: Rule, answer: Answer) -> None:
            try:
                rule(answer)
            except CheckFailed as failure:
                if not self._is_reported(answer, failure):
                    raise

        super().require_rules(answer, *(functools.partial(unless_reported, r) for r in rules))

    def _is_reported(self, answer: Answer, failure: CheckFailed) -> bool:
        """Whether it is a compile error that the interpreter also raises, on one of the rungs."""
        if not kernel_rules.is_compile_error(failure):
            return False
        said = " ".join(failure.details)
        errors = (found.error for found in Runner(self, answer).failures(self.difficulties))
        return any(isinstance(e, Crashed) and e.text and e.text in said for e in errors)

    def arguments(self, case: K, device: str = "cpu") -> tuple[Any, ...]:
        inputs = (x.to(device) if isinstance(x, Tensor) else x for x in self.inputs(case))
        return laid_out(case.layout, *inputs)

    def expected(self, case: K) -> Mapping[str, Expected]:
        return self.reference(*self.inputs(case), **case.options)

    def observe(self, answer: Answer, case: K) -> Observation:
        return self.trial(answer, case).seen

    def trial(self, answer: Answer, case: K) -> Trial:
        def run() -> Trial:
            expected = self.expected(case)
            answer.expect({name: output.exact for name, output in expected.items()})
            seen = kernel_rules.observe(answer, *self.arguments(case), **case.options)
            return Trial(seen, expected)

        return answer.run_once((self, case), run)

    def explained(self, crash: Crashed) -> CheckFailed:
        return kernel_rules.explained(crash)

    def note_wrapping(self, answer: Answer, case: K) -> None:
        """The case should have few rows, since they are moved far apart."""
        find = functools.partial(kernel_rules.wrapping, answer, 0, *self.arguments(case))
        with contextlib.suppress(Crashed):
            if line := answer.once(kernel_rules.wrapping, find):
                said = "This costs no points, but a row's offset is computed in 32 bits."
                answer.note(f"{said} {kernel_rules.WRAP_HINT}\n{line}")

    def _multiplies(self, answer: Answer) -> bool:
        """Whether kernels multiply, and store something made from the inputs, on the simplest case."""
        with contextlib.suppress(Crashed):
            seen = self.observe(answer, self.difficulties[0].cases[0])
            return seen.flops > 0 and any(seen.from_inputs)
        return False

    def _examine(self, answer: Answer, case: K, scope: Scope) -> None:
        try:
            trial = self.trial(answer, case)
        except Crashed as crash:
            raise self.explained(crash) from None
        raise_first(self.faults(trial, case, scope), scope)

    def faults(self, trial: Trial, case: K, scope: Scope) -> Iterator[Wrong]:
        """Where only some outputs count, the others' kernels may still hold their TODO."""
        seen, names = trial.seen, list(trial.expected)
        kernel_rules.require_kernels(seen, partial=0 < len(scope.outputs) < len(names))
        yield from kernel_rules.torch_arithmetic(seen)
        yield from self.faults_of_any_kernel(trial, case, scope, in_course=True)

    def faults_of_any_kernel(
        self, trial: Trial, case: K, scope: Scope, in_course: bool = False
    ) -> Iterator[Wrong]:
        """These are faults outside the course too. One that leaves nothing to judge is raised."""
        seen, expected = trial
        names = list(expected)
        yield from kernel_rules.faults(seen)
        returned = unpack(seen.result, names) if len(names) > 1 else (seen.result,)
        for name in (name for name in scope.outputs or names if name not in scope.excused):
            position, (exact, _, dtype) = names.index(name), expected[name]
            try:
                got = kernel_rules.as_tensor(returned[position], name, exact.shape, dtype).double()
                advice = kernel_rules.UNWRITTEN_HINT if in_course else ""
                kernel_rules.require_written(seen, position, name, got, advice)
                if in_course:
                    kernel_rules.require_derived(seen, position, name)
                self._compare(case, name, got.numpy(), expected[name], seen, scope.excused)
            except Wrong as wrong:
                yield wrong.named(*wrong.mistakes, output=name, anywhere=wrong.anywhere)
        for number, rule in enumerate(self.rules):
            try:
                rule(seen, case)
            except (fairness.Skipped, NotStarted):
                raise
            except CheckFailed as broken:
                yield Wrong.of(broken.verdict).named(f"rule {number}", anywhere=True)

    def _compare(
        self,
        case: K,
        name: str,
        got: np.ndarray,
        expected: Expected,
        seen: Observation,
        excused: frozenset[str],
    ) -> None:
        right, variants = expected.exact.numpy(), functools.partial(self.variants, case, name)
        if fairness.acceptable(got, right, expected.allowed, variants, excused):
            return

        def near(got: np.ndarray, values: np.ndarray) -> bool:
            """It must lie far nearer to the mistake than the mistake lies to the truth."""
            there = np.isfinite(values)
            apart, off = (np.abs(x - values)[there].max(initial=0) for x in (right, got))
            return bool(
                off < 0.02 * apart or off + apart < 2 * expected.allowed and not there.all()
            )

        # On special values many mistakes look alike, and a real one would have shown on the others.
        known = "" if case.special else diagnosis.known(got, variants(), near)
        found = kernel_rules.unset_cause(seen) or (known and (known, None))
        cause, line = found or self.mistake(case, name, got, right, seen) or ("", None)
        origin, first = (
            ("", None) if np.isfinite(got).all() else kernel_rules.first_non_finite(seen)
        )
        evidence = f"{self._evidence(got, right, expected.allowed)} {origin}".strip()
        wrong = Wrong(f"{name} is wrong", evidence, cause, lines=dict.fromkeys([first, line]))
        wrong.non_finite = bool(origin)
        raise wrong.named(known)

    def _evidence(self, got: np.ndarray, right: np.ndarray, allowed: float) -> str:
        errors = np.abs(got - right)
        worst = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))  # or a NaN
        named = ", ".join(f"{axis} {i}" for axis, i in zip(self.axes, worst, strict=False))
        place = f"in {named}" if named else f"at {worst}"
        if np.isfinite(errors[worst]):
            digits = (2, 1) if errors[worst] > 2 * allowed else (3, 3)
            error, limit = (
                f"{x:.{n}g}" for x, n in zip((errors[worst], allowed), digits, strict=True)
            )
            return f"Largest error {error}, {place}; {limit} is allowed."
        return f"It holds {got[worst]}, first {place}."
