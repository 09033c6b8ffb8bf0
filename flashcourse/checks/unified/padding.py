"""Checks of `padded_attention`: a head dimension that is no power of two."""

from dataclasses import replace

from flashcourse.checks.unified import kernel
from flashcourse.checks.unified.cases import Step
from flashcourse.checks.unified.features import FeatureSpec
from flashcourse.checks.unified.spec import ease
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed
from flashcourse.judging.diagnosis import Rung
from flashcourse.judging.fairness import Skipped


def _require_no_copy(answer: Answer) -> None:
    case = Step((64,), d=24)
    output = case.arguments()[0].nbytes
    if (made := _SPEC.observe(answer, case).allocated_bytes) > 2 * output:
        raise Skipped(
            "it pads the tensors in memory",
            f"It allocates {made:,} bytes for an output of {output:,}.",
            "Only the blocks inside the kernel are padded. Mask the columns of each load and store.",
        )


def _require_zeros(answer: Answer, case: Step) -> None:
    """Other padding adds one amount to every score, which the softmax hides and a cap does not."""
    case = replace(case, scores="flat")
    if lines := _SPEC.observe(answer, case).positive_products:
        raise CheckFailed(
            "the padded columns are not zeros",
            "The queries are all zeros here, but their scores are positive.",
            "That changes the result as soon as there is a soft cap or a sink. Load zeros there.",
            lines=lines[:1],
            case=str(case),
        )


def _whole_blocks(case: Step) -> Step:
    return replace(case, lengths=(64,) * len(case.lengths), new=())


_SPEC = FeatureSpec(
    "padded_attention",
    [
        Rung(
            "when the head dimension is not a power of two",
            "The columns from d on belong to the next row in memory. A load must give zeros for "
            "them, and a store must not write them.",
            Step((64,), d=24),
            Step((64,), H=2, d=17),
            owner="columns",
        ),
        Rung(
            "when both rows and columns are masked",
            "An element exists only if both its row and its column exist.",
            Step((5,), d=24),
            Step((3, 40), H=2, d=24),
            owner="rows",
            eases=[ease("with no partial block", _whole_blocks)],
        ),
    ],
    _require_no_copy,
    non_finite=lambda case: "" if case.d & case.d - 1 else kernel.non_finite(case),
)
columns = _SPEC.values_check("the padded columns add nothing, and are not stored", "columns")
rows = _SPEC.values_check("rows and columns are masked together", "rows")
method = _SPEC.last_check(
    "it pads with zeros, has no race, and compiles",
    replace(kernel.COMPILED, d=96),
    _require_zeros,
    _SPEC.require_no_race,
)
