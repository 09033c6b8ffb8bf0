"""Checks of `triton_attention`, in notebook 05."""

from flashcourse.checks.attention_kernels import passes
from flashcourse.checks.attention_kernels.pass_tests import PassTests
from flashcourse.core.checking import check
from flashcourse.judging.kernel_rules import FITS

EXERCISE = "triton_attention"
_TESTS = PassTests(passes.spec(EXERCISE, passes.FORWARD), passes.FORWARD)

values = check(EXERCISE, "o equals plain attention")(_TESTS.values)
causal = check(EXERCISE, "with causal=True, no query sees a later key")(_TESTS.causal)
any_length = check(EXERCISE, "any sequence length works, and it stays within bounds")(
    _TESTS.any_length
)
any_strides = check(EXERCISE, "any strides work")(_TESTS.strides)
extreme_scores = check(EXERCISE, "it is accurate for scores in the hundreds")(_TESTS.extreme_scores)
no_races = check(EXERCISE, "no two programs race")(_TESTS.races)
blocked = check(EXERCISE, "it works a tile at a time, and skips fully masked tiles")(_TESTS.blocked)
compiles = check(EXERCISE, FITS)(_TESTS.compiles)
logsumexp = check(EXERCISE, "lse is each row's logsumexp")(_TESTS.second)
