"""Compare a backend's output and gradients with float64, by the course's tolerance.

Every row of one KV head's group is compared: the last group of the last batch entry.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from flashcourse.lab.workloads import Workload
from flashcourse.workbench import reference, tolerance

BLOCK_ROWS = 64
GPU_CHUNK_SCORES, CPU_CHUNK_SCORES = 2**23, 2**18
"""How many scores the reference holds at once. Few launches suit a GPU, and its cache suits a CPU."""

_NAMES = {"o": "the output", "dq": "dQ", "dk": "dK", "dv": "dV"}


def _attend(
    seen: Tensor | None, q: Tensor, k: Tensor, v: Tensor, causal: bool
) -> tuple[Tensor, Tensor]:
    scores = q @ k.T / math.sqrt(q.shape[-1])
    if seen is not None:
        scores = scores.masked_fill(~seen, -math.inf)
    return scores.softmax(-1) @ v, scores.detach().logsumexp(-1)


def _plain(workload: Workload, group: Sequence[Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """`reference.plain` in `dtype`, on a chunk of queries at a time and only the keys that it sees."""
    q, (k,), (v,), *do = (x.to(dtype) for x in group)
    visible, positions = workload.mask(q.device), torch.arange(workload.T, device=q.device)
    most_scores = GPU_CHUNK_SCORES if q.is_cuda else CPU_CHUNK_SCORES
    step = max(BLOCK_ROWS, most_scores // (workload.group * workload.T))
    chunks: dict[str, list[Tensor]] = {}
    sums = {name: torch.zeros_like(k, dtype=torch.float64) for name in ("dk", "dv") if do}
    for start in range(0, q.shape[1], step):
        rows, keys, seen = slice(start, start + step), slice(None), None
        if visible:
            seen = visible(positions[rows, None], positions)
            first, last = seen.any(0).nonzero()[[0, -1], 0].tolist()
            keys = slice(first, last + 1)
            seen = seen[:, keys]
        inputs = q[:, rows], k[keys], v[keys], do[0][:, rows] if do else None
        found = reference.plain(*inputs, workload.causal, functools.partial(_attend, seen))
        for name, values in found.items():
            if name in sums:
                sums[name][keys] += values
            else:
                chunks.setdefault(name, []).append(values)
    by_query = {name: torch.cat(parts, 1) for name, parts in chunks.items()}
    return by_query | {name: total.to(dtype)[None] for name, total in sums.items()}


def _last_group(workload: Workload, tensor: Tensor) -> Tensor:
    """(heads, rows, d): the query heads of the last KV head, or that head itself."""
    heads = workload.group if tensor.shape[1] == workload.H else 1
    return tensor.detach()[-1, -heads:]


def _rms_by_block(values: Tensor) -> Tensor:
    """The root mean square of each block of about BLOCK_ROWS rows, over all the heads."""
    by_row = values.square().mean((0, 2))
    return adaptive_avg_pool1d(by_row[None], max(1, len(by_row) // BLOCK_ROWS))[0].sqrt()


def _largest_error(got: Tensor, exact: Tensor, allowed: float) -> str:
    errors = (got - exact).abs().nan_to_num(math.inf, math.inf).amax((0, 2))
    error, row = float(errors.max()), int(errors.argmax())
    if error <= allowed:
        return ""
    return f"is off by {error:.2g} in row {row}, where {allowed:.2g} is allowed"


def _block_error(got: Tensor, exact: Tensor, plain: Tensor, lse: float, extra: float) -> str:
    """The same rule on each block's root mean square, with half of eps for the one rounding.

    An average over thousands of keys is so small that the largest error allowed would cover much of it.
    """
    size, own = _rms_by_block(exact), _rms_by_block(plain - exact)
    allowed = tolerance.from_plain_error(own, plain.dtype, size / 2, 1 + lse) + extra * size
    errors = _rms_by_block(got - exact).nan_to_num(math.inf, math.inf)
    block = int((errors / allowed).argmax())
    if errors[block] <= allowed[block]:
        return ""
    return (
        f"has an RMS error of {errors[block]:.2g} in the block that starts at row "
        f"{block * exact.shape[1] // len(errors)}, where {allowed[block]:.2g} is allowed"
    )


def _running_sum_error(workload: Workload, name: str, result: Tensor) -> float:
    """SDPA's CPU kernel rounds dK and dV after each block of queries, which adds up as a random walk."""
    if result.is_cuda or name not in ("dk", "dv"):
        return 0.0
    return torch.finfo(result.dtype).eps / 5 * math.sqrt(workload.group * workload.T / BLOCK_ROWS)


def fault(
    workload: Workload,
    tensors: Sequence[Tensor],
    results: Sequence[Tensor],
    quantisation_error: float = 0.0,
) -> str:
    """What is wrong with the output and any gradients in `results`, or "" if they are right.

    With a `quantisation_error`, each block may be off by that much more, as a share of its size, and
    single values are not held to the largest error.
    """
    names = list(_NAMES)[: 4 if workload.backward else 1]
    shapes = [tuple(tensors[i].shape) for i in (0, 0, 1, 2)[: len(names)]]
    returned = [tuple(x.shape) if isinstance(x, Tensor) else None for x in results]
    if returned != shapes:
        return f"its results have the shapes {returned}, not {shapes}"
    group = [_last_group(workload, x) for x in tensors]
    exact, plain = (_plain(workload, group, dtype) for dtype in (torch.float64, group[0].dtype))
    lse = float(exact["lse"].abs().max())
    allowed = reference.allowed_errors(exact, plain, group[0], group[1], lse)
    for name, result in zip(names, results, strict=True):
        got = _last_group(workload, result).double()
        found = "" if quantisation_error else _largest_error(got, exact[name], allowed[name])
        # With only a few keys a gradient's terms can cancel, and its size then says nothing of its error.
        if not found and (name == "o" or workload.T >= BLOCK_ROWS):
            extra = quantisation_error + _running_sum_error(workload, name, plain[name])
            found = _block_error(got, exact[name], plain[name], lse, extra)
        if found:
            return f"{_NAMES[name]} {found}"
    return ""
