"""The tests that notebooks 05 and 06 have in common."""

import contextlib
import functools
from dataclasses import dataclass, replace

import torch

from flashcourse.checks.attention_kernels import method
from flashcourse.checks.attention_kernels.cases import EXTREME_SCORES, Batch, Shapes, of_shapes
from flashcourse.checks.attention_kernels.passes import Pass
from flashcourse.checks.owners import CAUSAL, EXTREMES, RAGGED, SECOND, STRIDES, VALUES
from flashcourse.core.answer import Answer
from flashcourse.core.checking import Crashed
from flashcourse.judging import kernel_rules
from flashcourse.judging.kernel_spec import KernelSpec
from flashcourse.judging.runner import Scope


@dataclass(frozen=True)
class PassTests:
    spec: KernelSpec[Batch]
    which: Pass

    def values(self, answer: Answer, shapes: Shapes, seed: int = 0) -> None:
        self.spec.require(answer, of_shapes(shapes, seed), VALUES, self.which.first)

    def second(self, answer: Answer, shapes: Shapes, seed: int = 0) -> None:
        self.spec.require(answer, of_shapes(shapes, seed), SECOND, self.which.second)

    def any_length(self, answer: Answer, shapes: Shapes, seed: int = 0) -> None:
        self.spec.require(answer, of_shapes(shapes, seed), RAGGED)

    def causal(self, answer: Answer, shapes: Shapes, seed: int = 0) -> None:
        self.spec.require(answer, of_shapes(shapes, seed, causal=[True]), CAUSAL)

    def strides(self, answer: Answer, shapes: Shapes, seed: int = 0) -> None:
        cases = [
            replace(case, layout=1 + (seed + i) % 4, causal=i % 3 == 2)
            for i, case in enumerate(of_shapes(shapes, seed))
        ]
        self.spec.require(answer, cases, STRIDES)
        self.spec.note_wrapping(answer, Batch((3,), dtype=torch.float16))

    def extreme_scores(self, answer: Answer, T: int, d: int, seed: int = 0) -> None:
        kinds = ((torch.float32, False), (torch.float32, True), (torch.float16, False))
        cases = [
            Batch.of((1, 1, T, d), *kind, scores=scores, seed=seed)
            for scores in EXTREME_SCORES
            for kind in kinds
        ]
        cases.append(Batch.of((1, 2, T, 64), torch.float16, True, scores="real", seed=seed))
        if self.spec.require(answer, cases, EXTREMES).count or self.which.backward:
            return
        with contextlib.suppress(Crashed):
            future = Batch((20,), causal=True, scores="future")
            if any(self.spec.faults(self.spec.trial(answer, future), future, Scope())):
                answer.note(
                    "This costs no points, but a future key with a score of 1e8 gets through the "
                    "mask. Replace masked scores with -inf, rather than adding a number to them."
                )

    def races(self, answer: Answer, shapes: Shapes) -> None:
        def require_no_race(case: Batch, answer: Answer) -> None:
            for hazard in kernel_rules.races(self.spec.observe(answer, case)):
                if "race" in hazard.mistakes:  # unset memory shows in the values
                    raise hazard.amend(case=str(case))

        cases = of_shapes(shapes, 0, causal=[False, True])
        rules = (functools.partial(require_no_race, case) for case in cases)
        self.spec.require_method(answer, cases, *rules)

    def compiles(self, answer: Answer, T: int, causal: bool) -> None:
        q, k, v, o, do = (torch.zeros(2, 2, T, 64, dtype=torch.float16) for _ in range(5))
        arguments = (q, k, v, o, torch.zeros(2, 2, T), do) if self.which.backward else (q, k, v)
        self.spec.require_method(answer, [Batch((130,), causal=causal)])
        self.spec.require_compiles(answer, kernel_rules.TARGET_GPUS, *arguments, causal=causal)

    def blocked(self, answer: Answer, T: int, d: int) -> None:
        """Tiles, linear memory and skipping. Half of T must be a multiple of every tile size."""
        assert T % (2 * kernel_rules.LARGEST_TILE) == 0
        tiny, which = Batch((5,), d=d), self.which
        self.spec.require_method(
            answer,
            [Batch((130,), causal=causal) for causal in (False, True)],
            lambda answer: kernel_rules.require_tile_sizes(self.spec.observe(answer, tiny)),
            lambda answer: method.require_blocked(answer, which.arguments, which.products, T, d),
        )
