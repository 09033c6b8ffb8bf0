"""Checks of `attention_autotuner` and `autotuned_attention`, which are drills in notebook 12."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from flashcourse.checks.attention_kernels.cases import Batch, Shapes
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, Crashed, check
from flashcourse.core.results import as_array, close, unpack, worst_error
from flashcourse.judging import kernel_rules
from flashcourse.probes import autotuning
from flashcourse.workbench import reference

_TUNER, _LAUNCHER = "attention_autotuner", "autotuned_attention"
_SETTINGS = "BLOCK_Q", "BLOCK_K", "num_warps", "num_stages"
_KEY = {
    "d": "A `tl.constexpr` makes Triton compile again, but only the key makes it time again.",
    "CAUSAL": "The causal mask changes how much work a tile is, so another one may be the fastest.",
    "T_bucket": "A choice made for a short sequence would also be used for every long one.",
}
_TOLERANCE = 1e-2
"""Far above float16's rounding. The kernel's accuracy is tested in its own exercise."""

Settings = tuple[int, int, int, int]
"""A configuration, in the order of `_SETTINGS`."""


def _choices(answer: Answer, T: int = 1000, bucket: int = 1024) -> Mapping[str, Any]:
    x = torch.zeros(1, 1, 1, 64, dtype=torch.float16)
    arguments = (*[x] * 5, *[x.stride()] * 4, 1, T, 0.125, bucket)
    seen = run(answer, autotuning.choices, *arguments, d=64, CAUSAL=True)
    if seen is None:
        raise CheckFailed(
            "it does not return an autotuned kernel",
            "Keep the starter's last lines, which pass the kernel to `triton.autotune`.",
        )
    return seen


def _in_words(settings: Iterable[object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in zip(_SETTINGS, settings, strict=True))


def _listed(configs: Iterable[Mapping[str, Any]]) -> list[tuple[Any, ...]]:
    return [tuple(config.get(name) for name in _SETTINGS) for config in configs]


@check(_TUNER, "it has the configurations of the contract")
def configurations(answer: Answer, wanted: Iterable[Settings]) -> None:
    got, right = _listed(_choices(answer)["all"]), list(wanted)
    if any(None in settings for settings in got):
        raise CheckFailed(
            "a configuration does not set both BLOCK_Q and BLOCK_K",
            "The first argument of `triton.Config` is a dictionary with those two names as keys.",
        )
    for settings in right:
        if settings not in got:
            stages = [other[3] for other in got if other[:3] == settings[:3]]
            raise CheckFailed(
                f"it lacks the configuration {_in_words(settings)}",
                f"Yours has num_stages={stages[0]}. The default of `triton.Config` is 3."
                if stages
                else "Compare your list with the contract's table.",
            )
    if len(got) > len(right):
        extra = next(s for n, s in enumerate(got) if s not in right or s in got[:n])
        raise CheckFailed(
            f"it has {len(got)} configurations, and the contract has {len(right)}",
            f"This one is extra: {_in_words(extra)}.",
            "Each configuration is compiled and timed, so each extra one delays the first call.",
        )


@check(_TUNER, "it times again only when the best configuration may change")
def key(answer: Answer) -> None:
    names = _choices(answer)["key"]
    for name in names:
        if name == "T" or str(name).endswith("_strides"):
            raise CheckFailed(
                f"its key holds `{name}`, which changes with every sequence length",
                "Every new length would be timed again. Which argument changes less often?",
            )
        if name not in (*_KEY, "H", "scale"):
            raise CheckFailed(
                f"its key holds {name!r}, which does not describe the problem",
                "The key is a list of the names of sizes and flags that the launcher passes to the "
                "kernel. Spell each name as the kernel's signature does.",
            )
    for name, reason in _KEY.items():
        if name not in names and not (name == "d" and "scale" in names):
            raise CheckFailed(f"it does not time again when `{name}` changes", reason)


@check(_TUNER, "it prunes the tiles that are too tall, and always keeps one")
def pruning(answer: Answer, cases: Iterable[tuple[int, int, Iterable[int]]]) -> None:
    """Each case is T, its bucket, and the values of BLOCK_Q that should be kept."""
    for T, bucket, heights in cases:
        seen, case = _choices(answer, T, bucket), f"T={T}, T_bucket={bucket}"
        kept = _listed(seen["kept"])
        right = [settings for settings in _listed(seen["all"]) if settings[0] in heights]
        if not kept:
            raise CheckFailed(
                "its pruning rule keeps no configuration",
                "Triton then has nothing to launch. If every tile is too tall, keep the shortest.",
                case=case,
            )
        if dropped := [settings for settings in right if settings not in kept]:
            raise CheckFailed(
                f"its pruning rule drops {_in_words(dropped[0])}",
                "Keep every configuration whose BLOCK_Q is at most T_bucket. Do not compare with T: "
                "the choice is reused for every length in the bucket.",
                case=case,
            )
        if extra := [settings for settings in kept if settings not in right]:
            raise CheckFailed(
                f"its pruning rule keeps {_in_words(extra[0])}",
                "This tile has more rows than T_bucket, and a shorter tile is in the list.",
                case=case,
            )


def _require_grid(answer: Answer, case: Batch, shape: tuple[int, int, int, int]) -> None:
    B, H, T, _ = shape
    launched = run(answer, autotuning.launches, *case.values()[:3], case.causal)
    is_fixed = len({tuple(grid) for calls in launched.values() for grid, _ in calls}) == 1
    for name, calls in launched.items():
        if len(calls) != 1 or "T_bucket" not in calls[0][1]:
            raise CheckFailed(
                "it does not launch the autotuned kernel exactly once",
                "Launch it as `attention_autotuner()[grid](...)`.",
            )
        ((grid, given),) = calls
        if not (bucket := given["T_bucket"]) // 2 < T <= bucket or bucket.bit_count() != 1:
            advice = "It should be T, rounded up to a power of two."
            raise CheckFailed(f"it passes T_bucket={bucket}", advice, case=str(case))
        blocks = len(range(0, T, given["BLOCK_Q"]))
        if tuple(grid) == (blocks, H, B):
            continue
        if tuple(grid[1:]) != (H, B):
            cause = "The kernel reads its block of queries from axis 0, its head from axis 1, and "
            cause += "its batch entry from axis 2."
        elif not is_fixed and grid[0] == T // given["BLOCK_Q"]:
            cause = "The last, partial block of queries has no program. Round the division up."
        elif grid[0] < blocks:
            cause = "The last rows have no program. The grid must depend on the configuration."
        else:
            cause = "Some programs have no rows. The grid must depend on the configuration."
        raise CheckFailed(
            f"its grid is {tuple(grid)}, where {(blocks, H, B)} is right",
            f"The configuration is {name}.",
            cause,
            case=str(case),
        )


def _require_values(answer: Answer, case: Batch) -> None:
    q, k, v = case.values()[:3]
    exact = reference.attention(q.double(), k.double(), v.double(), causal=case.causal)
    for name, result in run(answer, autotuning.results, q, k, v, case.causal).items():
        outputs = zip(("o", "lse"), unpack(result, ("o", "lse")), exact, strict=True)
        for output, value, right in outputs:
            got = as_array(value, output, tuple(right.shape))
            if not close(got, right.numpy(), _TOLERANCE):
                rows = (x.reshape(right.shape[:3].numel(), -1) for x in (got, right.numpy()))
                raise CheckFailed(
                    f"{output} is wrong with the configuration {name}",
                    worst_error(*rows),
                    "The grid is right. Compare the arguments with the kernel's signature. If they "
                    "agree, check that `two_loop_attention` passes its tests.",
                    case=str(case),
                )


@check(_LAUNCHER, "it is right under every configuration")
def every_configuration(answer: Answer, shapes: Shapes, causal: bool, seed: int = 0) -> None:
    for shape in shapes:
        case = Batch.of(shape, torch.float16, causal, seed=seed)
        try:
            _require_grid(answer, case, shape)
            _require_values(answer, case)
        except Crashed as crash:
            raise kernel_rules.explained(crash) from None
