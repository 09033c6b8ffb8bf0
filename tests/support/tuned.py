"""A plain reference for the tuned kernels' options, and packed and paged inputs. For GPU tests too."""

import itertools

import torch

from flashcourse.workbench.reference import expected


def masked(window=None, scale=None, softcap=None, sinks=None, key_mask=None):
    """attention(q, k, v, causal) -> (o, lse), with the mask written out. A row that sees no key is 0."""

    def plain(q, k, v, causal=False):
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
        if softcap:
            scores = softcap * (scores / softcap).tanh()
        j = torch.arange(k.shape[2], device=q.device)
        i = torch.arange(k.shape[2] - q.shape[2], k.shape[2], device=q.device)[:, None]
        seen = torch.ones_like(scores, dtype=torch.bool)
        if causal or window:
            seen &= (j <= i) & (j > i - (window or len(j)))
        if key_mask is not None:
            seen &= key_mask[:, None, None]
        scores = scores.masked_fill(~seen, -torch.inf)
        if sinks is not None:
            scores = torch.cat(
                [scores, sinks.to(q.dtype)[:, None, None].expand(*q.shape[:3], 1)], -1
            )
        blind = (scores == -torch.inf).all(-1, keepdim=True)
        scores = scores.masked_fill(blind, 0)
        weights = scores.softmax(-1)[..., : len(j)].masked_fill(blind, 0)
        return weights @ v, scores.logsumexp(-1).masked_fill(blind[..., 0], 0)

    return plain


def assert_as_plain(got, q, k, v, do=None, causal=False, lse=None, **options):
    """`got` is o, and then dq, dk and dv if there is a `do`. The course's tolerance applies."""
    exact, allowed = expected(q, k, v, do, causal, masked(**options))
    for name, x in zip(("o", "dq", "dk", "dv")[: 1 if do is None else 4], got, strict=True):
        assert x.shape == exact[name].shape and x.dtype == q.dtype
        assert (x - exact[name]).abs().max() <= allowed[name], name
    if lse is not None:
        assert lse.shape == exact["lse"].shape and lse.dtype == torch.float32
        assert (lse.masked_fill(lse == -torch.inf, 0) - exact["lse"]).abs().max() <= allowed["lse"]


def with_gradients(function, q, k, v, do):
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    o = function(*inputs)
    return o.detach(), *torch.autograd.grad(o, inputs, do)


def heads(B, H, kv_heads, Tq, Tk, d, dtype=torch.float16, device="cpu", dv=None):
    """q, k, v and do."""
    generator = torch.Generator().manual_seed(Tq + Tk)
    shapes = (B, H, Tq, d), (B, kv_heads, Tk, d), (B, kv_heads, Tk, dv or d), (B, H, Tq, dv or d)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def boundaries(lengths, device="cpu"):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)


def packed(lengths, H, kv_heads, d, dtype=torch.float16, device="cpu", key_lengths=None, dv=None):
    """q, k, v and do as (T, H, d), and cu_seqlens."""
    batch = heads(1, H, kv_heads, sum(lengths), sum(key_lengths or lengths), d, dtype, device, dv)
    return [x[0].transpose(0, 1).contiguous() for x in batch], boundaries(lengths, device)


def assert_each_sequence(got, tensors, lengths, key_lengths=None, **options):
    """`got` is o, dq, dk and dv."""
    both = (itertools.pairwise([0, *itertools.accumulate(each)]) for each in (lengths, key_lengths or lengths))  # fmt: skip
    for queries, keys in zip(*both, strict=True):
        rows = queries, queries, keys, keys, queries, keys, keys, queries
        one = [x[slice(*some)].transpose(0, 1)[None] for x, some in zip((*got, *tensors), rows, strict=True)]  # fmt: skip
        if all(x.numel() for x in one):
            assert_as_plain(one[:4], *one[4:], **options)
        else:
            assert not any(x.any() for x in one[:4])


def paged(lengths, H, kv_heads, d, page, dtype=torch.float16, device="cpu", queries=None, dv=None, window=None):  # fmt: skip
    """Each sequence's q, k and v, and the arguments of paged_decode, or with `queries` of paged_attention.

    Slots that no query sees hold NaN, and the table has -1 for pages that none sees.
    """
    B, width, counts = len(lengths), -(-max(lengths) // page) + 1, queries or [1] * len(lengths)
    q, k, v, _ = heads(B, H, kv_heads, max(counts), width * page, d, dtype, dv=dv)
    table = torch.randperm(B * width, generator=torch.Generator().manual_seed(0)).view(B, width)
    caches = [torch.full((B * width, page, kv_heads, x.shape[3]), torch.nan, dtype=dtype) for x in (k, v)]  # fmt: skip
    dense = []
    for b, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        begin = max(length - count - window + 1, 0) if window else 0
        j = torch.arange(begin, length)
        for cache, x in zip(caches, (k, v), strict=True):
            cache[table[b, j // page], j % page] = x[b, :, j].transpose(0, 1)
        table[b, : begin // page] = table[b, -(-length // page) :] = -1
        dense.append([x[b : b + 1, :, :n].to(device) for x, n in ((q, count), (k, length), (v, length))])  # fmt: skip
    rows = torch.cat([each[0][0].transpose(0, 1) for each in dense])
    arguments = [rows, *caches, table.int(), torch.tensor(lengths, dtype=torch.int32)]
    if queries:
        arguments.append(boundaries(queries))
    return dense, [x.to(device) for x in arguments]


def assert_each_paged(o, dense, lse=None, **options):
    start = 0
    for q, k, v in dense:
        rows, start = slice(start, start + q.shape[2]), start + q.shape[2]
        if q.numel() and k.numel():
            some = None if lse is None else lse[rows].T[None]
            assert_as_plain(
                [o[rows].transpose(0, 1)[None]], q, k, v, causal=True, lse=some, **options
            )
        else:
            assert not o[rows].any()
