"""A plain reference for the tuned kernels' options, and packed and paged inputs. For GPU tests too."""

import itertools

import torch

from flashcourse.workbench.reference import expected


def masked(window=None, scale=None):
    """attention(q, k, v, causal) -> (o, lse), with the mask written out."""

    def plain(q, k, v, causal=False):
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
        j = torch.arange(k.shape[2], device=q.device)
        i = j[-q.shape[2] :, None]
        if causal or window:
            scores = scores.masked_fill((j > i) | (j <= i - (window or len(j))), -torch.inf)
        return scores.softmax(-1) @ v, scores.detach().logsumexp(-1)

    return plain


def assert_as_plain(got, q, k, v, do=None, causal=False, **options):
    """`got` is o, and then dq, dk and dv if there is a `do`. The course's tolerance applies."""
    exact, allowed = expected(q, k, v, do, causal, masked(**options))
    for name, x in zip(("o", "dq", "dk", "dv")[: 1 if do is None else 4], got, strict=True):
        assert x.shape == exact[name].shape and x.dtype == q.dtype
        assert (x - exact[name]).abs().max() <= allowed[name], name


def with_gradients(function, q, k, v, do):
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    o = function(*inputs)
    return o.detach(), *torch.autograd.grad(o, inputs, do)


def heads(B, H, kv_heads, Tq, Tk, d, dtype=torch.float16, device="cpu"):
    """q, k, v and do."""
    generator = torch.Generator().manual_seed(Tq + Tk)
    shapes = [(B, H, Tq, d), (B, kv_heads, Tk, d), (B, kv_heads, Tk, d), (B, H, Tq, d)]
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def packed(lengths, H, kv_heads, d, dtype=torch.float16, device="cpu"):
    """q, k, v and do as (T, H, d), and cu_seqlens."""
    T = sum(lengths)
    tensors = [x[0].transpose(0, 1).contiguous() for x in heads(1, H, kv_heads, T, T, d, dtype, device)]  # fmt: skip
    return tensors, torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)  # fmt: skip


def assert_each_sequence(got, tensors, lengths, **options):
    for start, end in itertools.pairwise([0, *itertools.accumulate(lengths)]):
        if end > start:
            one = [x[start:end].transpose(0, 1)[None] for x in (*got, *tensors)]
            assert_as_plain(one[: len(got)], *one[len(got) :], **options)


def paged(lengths, H, kv_heads, d, page, dtype=torch.float16, device="cpu"):
    """q, k and v as (B, H, T, d), and paged_decode's arguments. Unused slots hold NaN, and -1."""
    B, width = len(lengths), -(-max(lengths) // page) + 1
    q, k, v, _ = heads(B, H, kv_heads, 1, width * page, d, dtype)
    table = torch.randperm(B * width, generator=torch.Generator().manual_seed(0)).view(B, width)
    caches = torch.full((2, B * width, page, kv_heads, d), torch.nan, dtype=dtype)
    for b, length in enumerate(lengths):
        j = torch.arange(length)
        caches[:, table[b, j // page], j % page] = torch.stack([k[b], v[b]]).transpose(1, 2)[:, j]
        table[b, -(-length // page) :] = -1
    arguments = q[:, :, 0], *caches, table.int(), torch.tensor(lengths, dtype=torch.int32)
    return [x.to(device) for x in (q, k, v)], [x.to(device) for x in arguments]


def assert_each_step(o, q, k, v, lengths, **options):
    for b, length in enumerate(lengths):
        if length:
            cached = (x[b : b + 1, :, :length] for x in (k, v))
            assert_as_plain([o[b : b + 1, :, None]], q[b : b + 1], *cached, **options)
        else:
            assert not o[b].any()
