"""Synthetic answers to notebook 13."""

from tests.answers import variations

KV_HEAD, SHIFT = "head // group", "positions = rows + T - n"
GROUPED_END = "tl.minimum(q_start + BLOCK_Q + T - n, T)"
GROUPED_LAUNCH = "    (B, H, n, d), o, tuning"
FIRST_KEY, SAFE_MAXIMUM = (
    "tl.maximum(q_start - window + 1, 0)",
    'tl.where(m_new == float("-inf"), 0.0, m_new)',
)
PACKED_LAUNCH = "    (_, H, d), o, tuning"
SPARE = "    if q_start >= T:\n        return\n"
PAGES = "tl.load(table_ptr + sequence * table_stride + keys // PAGE, mask=mine, other=0)"
PAGED_LAUNCH = "    (B, H, d), (_, page"
SHARE = "share = tl.cdiv(T, splits)"
FAKE_FORWARD = "q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)"

ONE_BY_ONE = """\
    if len(cu_seqlens) > 2:
        ends, o = cu_seqlens.tolist(), torch.empty_like(q)
        for a, b in zip(ends, ends[1:]):
            if b > a:
                own = torch.tensor([0, b - a], dtype=torch.int32)
                o[a:b] = packed_attention(q[a:b], k[a:b], v[a:b], own, b - a)
        return o
"""

FUNCTION = """\
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, causal):
            return forward(q, k, v, causal)

    return Attention.apply
"""

ANSWERS = [
    *variations(
        "grouped_attention",
        ci_only=True,
        from_the_end=(None, "keys[None, :] <= positions[:, None]", "T - keys[None, :] >= n - rows[:, None]"),
        repeats=(
            "copies k or v",
            GROUPED_LAUNCH,
            f"    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))\n{GROUPED_LAUNCH}",
        ),
        dealt_in_turn=("KV heads in rotation", KV_HEAD, "head % (tl.num_programs(1) // group)"),
        own_head=("out of bounds with fewer KV heads", KV_HEAD, "head"),
        first_corner=("has top-left alignment", SHIFT, "positions = rows"),
        stops_early=("the loop's end need positions", GROUPED_END, "tl.minimum(q_start + BLOCK_Q, T)"),
        strides_of_q=("with fewer", "batch * kv_strides[0]", "batch * q_strides[0]"),
        no_skip=("no query may see", GROUPED_END, "T"),
        tf32=("ieee", 'tl.trans(k), input_precision="ieee")', "tl.trans(k))"),
        no_rescale=("even in the simplest case", "alpha[:, None] * acc", "acc"),
    ),
    *variations(
        "windowed_attention",
        ci_only=True,
        aligned=(None, FIRST_KEY, f"{FIRST_KEY} // BLOCK_K * BLOCK_K"),
        finite_floor=(None, SAFE_MAXIMUM, "tl.maximum(m_new, -1e30)"),
        whole_past=("loops over all earlier keys", FIRST_KEY, "0"),
        below_key_0=("start below key 0", FIRST_KEY, "q_start - window + 1"),
        old_recurrence=("has seen no key yet", SAFE_MAXIMUM, "m_new"),
        keeps_the_shift=("must keep m = -inf", "return m_new,", "return unit,"),
        one_too_many=("one key too many", "back < window", "back <= window"),
        bounds_only=("bounds are not a mask", " & (back < window)", ""),
        starts_late=("not even its own", "q_start - window + 1", "q_start - window + 2"),
        half_as_far=("must reach back", "q_start - window + 1", "q_start - window // 2"),
        starts_early=("no query may see", "q_start - window + 1", "q_start - window - BLOCK_Q"),
        to_the_end=("no query may see", "tl.minimum(q_start + BLOCK_Q, T)", "T"),
    ),
    *variations(
        "packed_attention",
        ci_only=True,
        empty_loop=(None, SPARE, "", "tl.minimum(q_start + BLOCK_Q, T)", "tl.where(q_start < T, tl.minimum(q_start + BLOCK_Q, T), 0)"),
        one_by_one=("a kernel for each sequence", PACKED_LAUNCH, ONE_BY_ONE + PACKED_LAUNCH),
        spare_programs_work=("has no rows still runs", SPARE, ""),
        first_keys=("begins at row cu_seqlens", "k_ptr + offset", "k_ptr + head * strides[1]"),
        stores_past_the_end=("out of bounds when T is not", "strides[0], rows, T, acc", "strides[0], rows, T + 1, acc"),
        first_length=("when the lengths differ", "tl.load(cu_seqlens_ptr + sequence + 1) - first", "tl.load(cu_seqlens_ptr + 1)"),
        narrow_offsets=("computed in 32 bits", "first.to(tl.int64)", "first"),
        no_head=("with several heads", " + head * strides[1]", ""),
        no_skip=("no query may see", "tl.minimum(q_start + BLOCK_Q, T)", "T"),
    ),
    *variations(
        "paged_decode",
        ci_only=True,
        whole_tiles=(None, SHARE, "share = tl.cdiv(T, splits * BLOCK_K) * BLOCK_K"),
        one_split=("does not split the keys", PAGED_LAUNCH, f"    splits = 1\n{PAGED_LAUNCH}"),
        gathers=("gathers the pages first", PAGED_LAUNCH, f"    k_cache, v_cache = k_cache.clone(), v_cache.clone()\n{PAGED_LAUNCH}"),
        ignores_the_table=("pages are shuffled", PAGES, "keys // PAGE"),
        first_row_of_the_table=("its own row of the block table", " + sequence * table_stride", ""),
        stale_values=("Free slots of the cache hold NaN", "v_ptr + offsets, mask=mine[:, None], other=0.0", "v_ptr + offsets"),
        rounds_down=("keys in a split up", SHARE, "share = T // splits"),
        plain_mean=("in proportion to", "tl.exp(lse - ", "(parts < splits) + 0 * tl.exp(lse - "),
        zero_over_zero=("An empty split has l = 0", "    l = tl.where(l == 0, 1.0, l)\n", ""),
        no_keys_at_all=("must be zeros", "tl.maximum(tl.sum(weights, axis=0), 1.0)", "tl.sum(weights, axis=0)"),
        at_most_64_splits=("read every split", "triton.next_power_of_2(splits)", "64"),
        narrow_offsets=("computed in 32 bits", "pages.to(tl.int64)", "pages"),
    ),
    *variations(
        "attention_operator",
        ci_only=True,
        contiguous_like=(None, FAKE_FORWARD, "torch.empty_like(q, memory_format=torch.contiguous_format), q.new_empty(q.shape[:-1]).float()"),
        autograd_function=("does not go through an operator", "    op = torch", f"{FUNCTION}    op = torch"),
        no_fake=("needs a fake", "    @op.register_fake\n", ""),
        lse_like_q=("test_faketensor fails", ", dtype=torch.float32", ""),
        inherits_strides=("test_faketensor fails", FAKE_FORWARD, FAKE_FORWARD.replace("q.new_empty(q.shape),", "torch.empty_like(q),")),
        bare_backward=("operator of their own", "*backward_op(", "*backward("),
        no_gradient=("with `register_autograd`", "    op.register_autograd(gradient, setup_context=remember)\n", ""),
        forgets_causal=("the same o, lse and causal", "do, ctx.causal)", "do, False)"),
        three_gradients=("None for `causal`", "return *backward_op(*ctx.saved_tensors, do, ctx.causal), None", "return backward_op(*ctx.saved_tensors, do, ctx.causal)"),
    ),
]  # fmt: skip
