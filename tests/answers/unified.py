"""Synthetic answers to notebook 14: the serving kernel, and each of its features."""

from tests.answers import variations
from tests.support import course

K_STOP = "context + tl.minimum(tl.max(new) + 1, n)"
LOOKUP = "tl.load(table_ptr + sequence * table_stride + keys // PAGE, mask=needed, other=0)"
SCORES = 'tl.dot(q, tl.trans(k), input_precision="ieee") * scale'
SHIFT = 'tl.where(m_new == float("-inf"), 0.0, m_new)'
LAUNCHER = "    (N, H, d), (_, page, kv_heads, _), S ="
GATHERS = """    k_cache, v_cache = (x[block_table.clamp(min=0).flatten()] for x in (k_cache, v_cache))
    block_table = torch.arange(block_table.numel(), dtype=torch.int32).view_as(block_table)
"""
ONE_BY_ONE = """    if len(lengths) > 1:
        each = zip(q.split(cu_seqlens.diff().tolist()), block_table[:, None], lengths[:, None])
        return torch.cat([
            unified_attention(x, k_cache, v_cache, row, torch.tensor([0, len(x)]).int(), T, scale)
            for x, row, T in each
        ])
"""


def with_the_kernel(feature):
    """A feature's cell after the kernel's, for a mistake in the kernel that only this feature shows."""
    exercises = course.assignment_of(feature).exercises
    return f"{exercises['unified_attention'].source}\n\n{exercises[feature].source}"


KERNEL = [
    *variations(
        "unified_attention",
        k_stop_from_the_positions=(
            *(None, K_STOP, "tl.max(tl.where(new < n, context + new, 0), axis=0) + 1"),
            *("new < n, k_stop", "rows < n * group, k_stop", SHIFT, "m_new"),
            *(SCORES, 'scale * tl.dot(q, k.T, input_precision="ieee")'),
        ),
        heads_first_in_base_2=(
            *(None, "rows // group, kv_head * group + rows % group"),
            "rows % n, kv_head * group + rows // n",
            *("new < n, k_stop", "rows < n * group, k_stop"),
            "tl.exp(m - shift), tl.exp(s - shift[:, None])",
            "tl.exp2((m - shift) * 1.44269504), tl.exp2((s - shift[:, None]) * 1.44269504)",
        ),
        clamps_the_keys=(
            *(None, "needed = keys < k_stop"),
            "needed, real = keys >= 0, tl.minimum(keys, k_stop - 1)",
            *("keys // PAGE, mask=needed, other=0", "real // PAGE", "keys % PAGE", "real % PAGE"),
        ),
    ),
    *variations(
        "unified_attention",
        ci_only=True,
        no_scale=("not multiplied by `scale`", '"ieee") * scale', '"ieee")'),
        own_scale=("argument `scale`", '"ieee") * scale', '"ieee") * d**-0.5'),
        tf32=("TF32", 'tl.trans(k), input_precision="ieee"', "tl.trans(k)"),
        hides_its_own_key=(
            "its own key",
            "keys[None, :] <= positions",
            "keys[None, :] < positions",
        ),
        no_rescaling=("simplest case", "alpha[:, None] * acc + ", "acc + "),
        unmasked_keys=("last block is partial", "needed = keys < k_stop", "needed = keys >= 0"),
        one_kv_head=("with several heads", "        offsets += kv_head * cache_strides[2]\n", ""),
        interleaved_heads=(
            *("fewer KV heads", "kv_head * group + rows % group"),
            "kv_head + rows % group * tl.num_programs(1)",
        ),
        position_of_the_row=("fewer KV heads", "context + new, new", "context + rows, new"),
        no_context=("given position 0", "context + new, new", "new, new"),
        short_loop=("already in the cache", K_STOP, "tl.minimum(tl.max(new) + 1, n)"),
        ignores_the_table=(
            "pages are in no order",
            LOOKUP,
            "keys // PAGE + sequence * table_stride",
        ),
        first_row_of_the_table=("several sequences", "sequence * table_stride + ", ""),
        first_tokens=("several sequences", "return first_token + new", "return new"),
        whole_sequence=("k_stop must follow", K_STOP, "context + n"),
        a_program_for_each_head=(
            *("more than once", "kv_head * cache_strides[2]"),
            "kv_head // cache_strides[3] * cache_strides[2]",
            *("group, o = H // kv_heads,", "group, o = 1,", "+ S, kv_heads]", "+ S, H]"),
            *("k_cache.stride(),", "(*k_cache.stride()[:3], H // kv_heads),"),
        ),
        narrow_pages=("32 bits", "pages.to(tl.int64)", "pages"),
        gathers=("reads k_cache in place", LAUNCHER, GATHERS + LAUNCHER),
        one_by_one=("several launches", LAUNCHER, ONE_BY_ONE + LAUNCHER),
    ),
]

LOAD = "mask=exists[:, None] & (columns < d), other=0.0"
STORE = "block, mask=exists[:, None] & (columns < d)"
PASSES_ON = "    return unified_attention(*batch, LOAD=load_padded, STORE=store_padded, **options)"
PADS = """    d = batch[0].shape[-1]
    padded = [torch.nn.functional.pad(x, (0, triton.next_power_of_2(d) - d)) for x in batch[:3]]
    return unified_attention(*padded, *batch[3:], d**-0.5)[..., :d]"""

PADDING = [
    *variations(
        "padded_attention",
        zeros_by_where=(
            *(None, f"tl.load(row_ptrs[:, None] + columns, {LOAD})"),
            "tl.where(columns < d, tl.load(row_ptrs[:, None] + tl.minimum(columns, d - 1), "
            "exists[:, None], 0.0), 0.0).to(row_ptrs.dtype.element_ty)",
        ),
    ),
    *variations(
        "padded_attention",
        ci_only=True,
        loads_every_row=("both rows and columns", LOAD, "mask=columns < d, other=0.0"),
        stores_every_row=("both rows and columns", STORE, "block, mask=columns < d"),
        no_other=("undefined", LOAD, "mask=exists[:, None] & (columns < d)"),
        pads_with_ones=("are not zeros", "other=0.0", "other=1.0"),
        stores_every_column=("not a power of two", STORE, "block, mask=exists[:, None]"),
        pads_the_tensors=("pads the tensors", PASSES_ON, PADS),
    ),
]

FIRST_KEY = "tl.maximum(first_position - window + 1, 0)"
IN_WINDOW = "positions[:, None] - keys[None, :] < window"

SLIDING = [
    *variations(
        "sliding_attention",
        with_both_edges=(
            *(None, FIRST_KEY, "tl.where(first_position < window, 0, first_position + 1 - window)"),
            *(IN_WINDOW, "(keys > positions[:, None] - window) & (keys <= positions[:, None])"),
        ),
    ),
    *variations(
        "sliding_attention",
        ci_only=True,
        one_too_many=("one key too many", "< window", "<= window"),
        one_too_few=("one key too few", "< window", "< window - 1"),
        no_mask=("mask of its own", IN_WINDOW, "keys[None, :] >= 0"),
        starts_late=("must start no later", "window + 1, 0", "window + 2, 0"),
        negative_start=("past the first key", FIRST_KEY, "first_position - window + 1"),
        starts_early=("have been freed", "window + 1, 0", "window, 0"),
        whole_past=("have been freed", FIRST_KEY, "0"),
        no_window=("no effect", FIRST_KEY, "0", IN_WINDOW, "keys[None, :] >= 0"),
    ),
    *variations(
        "sliding_attention",
        start=with_the_kernel("sliding_attention"),
        ci_only=True,
        unsafe_softmax=("Fix this in `accumulate`", SHIFT, "m_new"),
        stores_the_shift=("must keep m = -inf", "return m_new, alpha", "return shift, alpha"),
    ),
]

CAP = "tl.where(s < 0, -softcap, softcap) * (1 - decay) / (1 + decay)"
DECAY = "tl.exp(-2 * tl.abs(s) / softcap)"

SOFTCAP = [
    *variations(
        "softcap_attention",
        sigmoid=(None, CAP, "softcap * (2 * tl.sigmoid(2 * s / softcap) - 1)"),
        libdevice=(
            *(None, CAP, "softcap * libdevice.tanh(s / softcap)"),
            *("@triton.jit", "from triton.language.extra import libdevice\n@triton.jit"),
        ),
    ),
    *variations(
        "softcap_attention",
        ci_only=True,
        overflows=(
            *("exp overflows", DECAY, "tl.exp(2 * s / softcap)"),
            *(CAP, "softcap * (decay - 1) / (decay + 1)"),
        ),
        clipped=("clipped", CAP, "tl.minimum(tl.maximum(s, -softcap), softcap)"),
        not_multiplied=("not multiplied by the cap", "-softcap, softcap", "-1.0, 1.0"),
        not_divided=("not divided", "tl.abs(s) / softcap", "tl.abs(s)"),
        half=(r"tanh\(x / 2\)", "-2 * tl.abs", "-tl.abs"),
        no_sign=("lose their sign", "tl.where(s < 0, -softcap, softcap)", "softcap"),
        unchanged=("no effect", CAP, "s"),
    ),
    *variations(
        "softcap_attention",
        start=with_the_kernel("softcap_attention"),
        ci_only=True,
        scaled_afterwards=(
            *("before they are scaled", '"ieee") * scale', '"ieee")'),
            *("acc, s, allowed, v)\n    STORE", "acc, s * scale, allowed, v)\n    STORE"),
        ),
    ),
]

SINK, ONES = "tl.load(sinks_ptr + heads)", "tl.full(heads.shape, 1.0, tl.float32)"

SINKS = [
    *variations(
        "sink_attention",
        from_the_sink=(None, f"return {SINK}, {ONES}", f"m = {SINK}\n    return m, tl.exp(m - m)"),
    ),
    *variations(
        "sink_attention",
        ci_only=True,
        counted_twice=("times too large", ONES, f"tl.exp({SINK})"),
        first_head=("sink of head 0", SINK, "tl.load(sinks_ptr + 0 * heads)"),
        measured_from_zero=("range", f"{SINK}, {ONES}", f"0 * {ONES}, tl.exp({SINK})"),
        scalar_sum=("does not compile", ONES, "1.0"),
        no_weight=("no effect", ONES, f"0 * {ONES}"),
    ),
]

ANSWERS = [*KERNEL, *PADDING, *SLIDING, *SOFTCAP, *SINKS]
