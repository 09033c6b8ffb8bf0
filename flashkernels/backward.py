"""The backward pass, by one of two methods.

With a kernel for dQ and one for dK and dV, every gradient has one writer and repeats bit for bit, but
S and dP are computed twice: seven products. FlashAttention-2's method needs five, since the kernel for
dK and dV also adds to dQ, atomically. The autotuner times both.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import tuning
from .key_gradients import dkdv_kernel
from .launches import Fastest, Launch, Method
from .layouts import Key, Layout, key_of, keys_of
from .problems import Problem
from .query_gradients import dq_kernel, finish_kernel, prepare_kernel
from .tilings import ROW_WISE, Tiling


class Buffers(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    o: Tensor
    do: Tensor
    dq: Tensor
    dk: Tensor
    dv: Tensor
    lse: Tensor
    dlse: Tensor | None
    lse_log2: Tensor
    delta: Tensor
    key_mask: Tensor | None
    bounds: Tensor | None


def _seven_products(dq: Launch, dkdv: Launch, b: Buffers) -> None:
    shared = b.lse_log2, b.delta, b.key_mask, b.bounds
    dq(b.q, b.k, b.v, b.do, b.o, b.dq, b.lse, b.dlse, *shared)
    dkdv(b.q, b.k, b.v, b.do, None, b.dk, b.dv, *shared)


def _five_products(prepare: Launch, dkdv: Launch, finish: Launch, b: Buffers) -> None:
    dq_sum = torch.empty_like(b.dq, dtype=torch.float32)
    prepare(b.do, b.o, dq_sum, b.lse, b.dlse, b.lse_log2, b.delta)
    dkdv(b.q, b.k, b.v, b.do, dq_sum, b.dk, b.dv, b.lse_log2, b.delta, b.key_mask, b.bounds)
    finish(dq_sum, b.dq, b.bounds)


@functools.lru_cache(maxsize=256)
def _plan(
    options: tuple[Any, ...],
    keys: tuple[Key | None, ...],
    do: Key,
    saved: tuple[Key, ...],
    tilings: tuple[Tiling | None, ...],
) -> tuple[Problem, Fastest]:
    """`saved` has the keys of o, and then of the logsumexp and of its gradient."""
    problem = Problem(options, (*keys, do))
    launch = functools.partial(
        problem.launch,
        do_strides=Layout(*do).batched.streamed_strides(),
        o_strides=Layout(*saved[0]).batched.strides,
        dq_strides=problem.dq.batched.streamed_strides(),
        dk_strides=problem.dk.batched.strides,
        dv_strides=problem.dv.batched.strides,
    )
    dq, dkdv, atomic = (
        (given,) if given else listed
        for given, listed in zip(tilings, problem.candidates[1:], strict=True)
    )
    seven = launch("dq", dq_kernel, "BLOCK_Q", dq), launch("dkdv", dkdv_kernel, "BLOCK_K", dkdv)
    five = (
        launch("prepare", prepare_kernel, "BLOCK_Q", ROW_WISE),
        launch("atomic", dkdv_kernel, "BLOCK_K", atomic),
        launch("finish", finish_kernel, "BLOCK_Q", ROW_WISE),
    )
    methods = [Method(_seven_products, seven), Method(_five_products, five)]
    if tilings[2]:
        return problem, Fastest(methods[1])
    comparable = all(each.is_timed for each in (*seven, *five))
    return problem, Fastest(*methods) if comparable else Fastest(methods[0])


def _sinks_gradient(sinks: Tensor, lse: Tensor, delta: Tensor) -> Tensor:
    """A sink's value is zero, so its dS is its weight times -D."""
    weights = (sinks.float()[:, None] - lse.clamp(min=torch.finfo(lse.dtype).min)).exp()
    return -(weights * delta).sum(-1).view(-1, len(sinks)).sum(0).to(sinks.dtype)


def backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    lse: Tensor,
    do: Tensor,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    max_seqlen: int | None = None,
    sinks: Tensor | None = None,
    key_mask: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    dlse: Tensor | None = None,
    *,
    arch: int | None = None,
    dq_tiling: Tiling | None = None,
    dkdv_tiling: Tiling | None = None,
    atomic_tiling: Tiling | None = None,
) -> list[Tensor]:
    """The gradients of q, k and v, and of any sinks. The options are those of `forward`.

    `atomic_tiling` asks for the method with five products.
    """
    # The gradient of a sum arrives with strides of 0. One copy beats unvectorised loads in a loop.
    if do.stride(-1) != 1:
        do = do.contiguous()
    lse = lse.contiguous()
    saved: tuple[Key, ...] = key_of(o), key_of(lse)
    if dlse is not None:
        dlse = dlse.contiguous()
        saved += (key_of(dlse),)
    deterministic = torch.are_deterministic_algorithms_enabled()
    max_seqlen = max_seqlen and tuning.rounded(max_seqlen)
    problem, run = _plan(
        (causal, window, scale, softcap, max_seqlen, arch, deterministic),
        keys_of(q, k, v, sinks, key_mask, cu_seqlens, cu_seqlens_k),
        key_of(do),
        saved,
        (dq_tiling, dkdv_tiling, atomic_tiling),
    )
    gradients = [torch.empty_like(x, memory_format=torch.contiguous_format) for x in (q, k, v)]
    dq, dk, dv = gradients
    lse_log2, delta = torch.empty_like(lse), torch.empty_like(lse)
    with torch.cuda.device_of(q):
        bounds = None
        if problem.bounds and cu_seqlens is not None:
            bounds = problem.bounds(cu_seqlens, cu_seqlens_k)
        buffers = Buffers(q, k, v, o, do, dq, dk, dv, lse, dlse, lse_log2, delta, key_mask, bounds)
        run(buffers)
    if sinks is not None:
        gradients.append(_sinks_gradient(sinks, lse, delta))
    return gradients
