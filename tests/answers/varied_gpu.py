"""Synthetic answers to lessons 5 to 8, written from the student notebooks alone."""

from tests.answers import Answer, edit

ADD = """
@triton.jit
def add_kernel(x_ptr, y_ptr, sum_ptr, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK) + BLOCK * tl.program_id(axis=0)
    real = i < n
    tl.store(sum_ptr + i, tl.load(x_ptr + i, real) + tl.load(y_ptr + i, real), real)


def triton_add(x, y):
    out = torch.zeros(x.numel(), device=x.device)
    add_kernel[(x.numel() // 512 + 1,)](x, y, out, x.numel(), 512)
    return out
"""

MATMUL = """
@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, a_strides, b_strides, c_strides, M, K, N, BLOCK: tl.constexpr):
    r = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    c = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    total = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for turn in range(tl.cdiv(K, BLOCK)):
        t = turn * BLOCK + tl.arange(0, BLOCK)
        left = a_ptr + r * a_strides[0] + t[None, :] * a_strides[1]
        right = b_ptr + t[:, None] * b_strides[0] + c * b_strides[1]
        a = tl.load(left, mask=(r < M) & (t[None, :] < K), other=0)
        b = tl.load(right, mask=(t[:, None] < K) & (c < N), other=0)
        total += tl.dot(a, b, input_precision="ieee")
    tl.store(c_ptr + r * c_strides[0] + c * c_strides[1], total, mask=(r < M) & (c < N))


def triton_matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty((M, N))
    grid = (triton.cdiv(M, 64), triton.cdiv(N, 64))
    matmul_kernel[grid](a, b, c, a.stride(), b.stride(), c.stride(), M, K, N, BLOCK=64)
    return c
"""

FORWARD = """
@triton.jit
def row_pointers(x_ptr, strides, batch, head, rows, d: tl.constexpr):
    first = x_ptr + batch * strides[0] + head * strides[1]
    return first + rows[:, None] * strides[2] + tl.arange(0, d)[None, :] * strides[3]


@triton.jit
def attention_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    lse_pointers = lse_ptr + (batch * H + head) * T + rows
    Q = tl.load(row_pointers(q_ptr, q_strides, batch, head, rows, d), rows[:, None] < T, 0.0)
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, d], tl.float32)
    stop = min(T, q_start + BLOCK_Q) if CAUSAL else T
    for k_start in range(0, stop, BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        K = tl.load(row_pointers(k_ptr, k_strides, batch, head, keys, d), keys[:, None] < T, 0.0)
        V = tl.load(row_pointers(v_ptr, v_strides, batch, head, keys, d), keys[:, None] < T, 0.0)
        S = tl.dot(Q, K.T, input_precision="ieee") * scale
        if CAUSAL:
            S = tl.where(keys[None, :] > rows[:, None], float("-inf"), S)
        else:
            S = tl.where(keys[None, :] >= T, float("-inf"), S)
        top = tl.maximum(m, tl.max(S, axis=1))
        P, alpha = tl.exp(S - top[:, None]), tl.exp(m - top)
        l = alpha * l + tl.sum(P, axis=1)
        acc = alpha[:, None] * acc + tl.dot(P.to(V.dtype), V, input_precision="ieee")
        m = top
    out = row_pointers(o_ptr, o_strides, batch, head, rows, d)
    tl.store(out, acc / l[:, None], mask=rows[:, None] < T)
    tl.store(lse_pointers, m + tl.log(l), mask=rows < T)


def triton_attention(q, k, v, causal=False, **tuning):
    B, H, T, d = q.shape
    block = 32 if q.dtype == torch.float32 and d == 128 else 64
    tuning = {"BLOCK_Q": block, "BLOCK_K": block, "num_warps": 4, "num_stages": 2} | tuning
    o, lse = q.new_empty(q.shape), q.new_empty((B, H, T), dtype=torch.float32)
    grid = (triton.cdiv(T, tuning["BLOCK_Q"]), H, B)
    attention_kernel[grid](
        q, k, v, o, lse, q.stride(), k.stride(), v.stride(), o.stride(), H, T, d**-0.5,
        d=d, CAUSAL=causal, **tuning,
    )
    return o, lse
"""

BACKWARD = """
@triton.jit
def head_rows(x_ptr, strides, rows, d: tl.constexpr):
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    first = x_ptr + batch * strides[0] + head * strides[1]
    return first + rows[:, None] * strides[2] + tl.arange(0, d)[None, :] * strides[3]


@triton.jit
def load_rows(x_ptr, strides, rows, T, d: tl.constexpr):
    return tl.load(head_rows(x_ptr, strides, rows, d), mask=rows[:, None] < T, other=0.0)


@triton.jit
def store_rows(x_ptr, strides, rows, T, d: tl.constexpr, block):
    tl.store(head_rows(x_ptr, strides, rows, d), block, mask=rows[:, None] < T)


@triton.jit
def row_numbers(x_ptr, rows, T):
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    return x_ptr + (batch * tl.num_programs(1) + head) * T + rows


@triton.jit
def delta_kernel(o_ptr, do_ptr, delta_ptr, o_strides, do_strides, T, d: tl.constexpr, BLOCK_Q: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_Q + tl.arange(0, BLOCK_Q)
    O, dO = load_rows(o_ptr, o_strides, rows, T, d), load_rows(do_ptr, do_strides, rows, T, d)
    D = tl.sum(O.to(tl.float32) * dO.to(tl.float32), axis=1)
    tl.store(row_numbers(delta_ptr, rows, T), D, mask=rows < T)


@triton.jit
def times(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@triton.jit
def rebuild(Q, K, V, dO, lse_ptr, delta_ptr, rows, keys, T, scale, CAUSAL: tl.constexpr):
    L = tl.load(row_numbers(lse_ptr, rows, T), mask=rows < T, other=0.0)
    D = tl.load(row_numbers(delta_ptr, rows, T), mask=rows < T, other=0.0)
    P = tl.exp(times(Q, tl.trans(K)) * scale - L[:, None])
    P = tl.where(keys[None, :] < T, P, 0.0)
    if CAUSAL:
        P = tl.where(keys[None, :] <= rows[:, None], P, 0.0)
    return P, P * (times(dO, tl.trans(V)) - D[:, None])


@triton.jit
def dkdv_kernel(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, dk_ptr, dv_ptr,
    q_strides, k_strides, v_strides, do_strides, out_strides, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):
    k_start = tl.program_id(0) * BLOCK_K
    keys = k_start + tl.arange(0, BLOCK_K)
    K, V = load_rows(k_ptr, k_strides, keys, T, d), load_rows(v_ptr, v_strides, keys, T, d)
    dK, dV = tl.zeros([BLOCK_K, d], tl.float32), tl.zeros([BLOCK_K, d], tl.float32)
    first = 0
    if CAUSAL:
        first = k_start
    for q_start in range(first, T, BLOCK_Q):
        rows = q_start + tl.arange(0, BLOCK_Q)
        Q, dO = load_rows(q_ptr, q_strides, rows, T, d), load_rows(do_ptr, do_strides, rows, T, d)
        P, dS = rebuild(Q, K, V, dO, lse_ptr, delta_ptr, rows, keys, T, scale, CAUSAL)
        dV += times(tl.trans(P), dO)
        dK += times(tl.trans(dS), Q) * scale
    store_rows(dk_ptr, out_strides, keys, T, d, dK)
    store_rows(dv_ptr, out_strides, keys, T, d, dV)


@triton.jit
def dq_kernel(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, dq_ptr,
    q_strides, k_strides, v_strides, do_strides, out_strides, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    Q, dO = load_rows(q_ptr, q_strides, rows, T, d), load_rows(do_ptr, do_strides, rows, T, d)
    dQ = tl.zeros([BLOCK_Q, d], tl.float32)
    for k_start in range(0, q_start + BLOCK_Q if CAUSAL else T, BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        K, V = load_rows(k_ptr, k_strides, keys, T, d), load_rows(v_ptr, v_strides, keys, T, d)
        _, dS = rebuild(Q, K, V, dO, lse_ptr, delta_ptr, rows, keys, T, scale, CAUSAL)
        dQ += times(dS, K) * scale
    store_rows(dq_ptr, out_strides, rows, T, d, dQ)


def row_deltas(o, do):
    B, H, T, d = o.shape
    delta = o.new_empty((B, H, T), dtype=torch.float32)
    grid = (triton.cdiv(T, 64), H, B)
    delta_kernel[grid](o, do, delta, o.stride(), do.stride(), T, d=d, BLOCK_Q=64)
    return delta


def triton_attention_backward(q, k, v, o, lse, do, causal=False, **tuning):
    B, H, T, d = q.shape
    block = 64 if d * q.itemsize <= 128 else 32
    tuning = {"BLOCK_Q": block, "BLOCK_K": block, "num_warps": 4, "num_stages": 2} | tuning
    dq, dk, dv = (q.new_empty(q.shape) for _ in range(3))
    inputs = (q, k, v, do, lse.contiguous(), row_deltas(o, do))
    rest = (q.stride(), k.stride(), v.stride(), do.stride(), dq.stride(), T, d**-0.5, d, causal)
    dkdv_kernel[triton.cdiv(T, tuning["BLOCK_K"]), H, B](*inputs, dk, dv, *rest, **tuning)
    dq_kernel[triton.cdiv(T, tuning["BLOCK_Q"]), H, B](*inputs, dq, *rest, **tuning)
    return dq, dk, dv
"""

TIMER = """
def time_call(fn, synchronize, warmup=3, repeats=10, clock=time.perf_counter):
    def once():
        began = clock()
        fn()
        synchronize()
        return clock() - began

    synchronize()
    return statistics.median([once() for _ in range(warmup + repeats)][warmup:])
"""

PEAK = """
def peak_memory(fn, allocator):
    allocator.reset_peak_memory_stats()
    floor = allocator.max_memory_allocated()
    fn()
    return allocator.max_memory_allocated() - floor
"""

RATE = """
def achieved_tflops(B, H, T, d, seconds, causal=False, backward=False):
    forward = 4 * B * H * T**2 * d * (0.5 if causal else 1)
    return forward * (3.5 if backward else 1) * 1e-12 / seconds
"""

PROFILE = """
def read_profile(events):
    own = [length for _, _, length in events]
    for _, start, length in events:
        around = [
            (n, i)
            for i, (_, s, n) in enumerate(events)
            if n > length and s <= start and start + length <= s + n
        ]
        if around:
            own[min(around)[1]] -= length
    table = {}
    for (name, _, _), ns in zip(events, own):
        calls, total = table.get(name, (0, 0))
        table[name] = calls + 1, total + ns
    return table
"""

MERGE = """
def merge_outputs(a, b):
    (O_a, L_a), (O_b, L_b) = a, b
    share = torch.sigmoid(L_a - L_b).nan_to_num(0.5)[..., None]
    return share * O_a + (1 - share) * O_b, torch.logaddexp(L_a, L_b)
"""

RING = """
def ring_attention(q, k, v, positions, attend, merge, causal=False):
    rank, size = dist.get_rank(), dist.get_world_size()
    H, n, d = q.shape
    result, here, owner = None, torch.stack([k, v]), rank
    for left in reversed(range(size)):
        requests, coming = [], None
        if left:
            coming = k.new_empty(2, H, len(positions[owner - 1]), d)
            requests = dist.batch_isend_irecv([
                dist.P2POp(dist.irecv, coming, (rank - 1) % size),
                dist.P2POp(dist.isend, here, (rank + 1) % size),
            ])
        where = (positions[rank], positions[owner]) if causal else ()
        part = attend(q, here[0], here[1], *where)
        result = part if result is None else merge(result, part)
        for request in requests:
            request.wait()
        here, owner = coming, (owner - 1) % size
    return result
"""

BALANCED = """
def balanced_positions(T, ranks):
    pieces = torch.arange(T).chunk(2 * ranks)
    return [torch.cat([pieces[ranks - 1 - r], pieces[ranks + r]]) for r in range(ranks)]
"""

BYTES = """
def ring_bytes(T, ranks, heads, d, bytes_per_elem=2):
    return 2 * T * heads * d * bytes_per_elem * (1 - 1 / ranks)
"""


def varied(exercise, name, source, cause=None):
    return Answer(exercise, f"varied_{name}", source, cause, ci_only=True)


ANSWERS = [
    varied("triton_add", "spare_program", ADD),
    varied("triton_matmul", "counts_turns", MATMUL),
    varied("triton_attention", "one_mask_or_the_other", FORWARD),
    varied("triton_attention_backward", "selects_p", BACKWARD),
    varied("time_call", "drops_the_first_times", TIMER),
    varied("peak_memory", "reads_the_mark_twice", PEAK),
    varied("achieved_tflops", "scales_the_forward_pass", RATE),
    varied("read_profile", "searches_for_parents", PROFILE),
    varied("merge_outputs", "sigmoid", MERGE),
    varied("ring_attention", "one_message", RING),
    varied("balanced_positions", "from_the_middle", BALANCED),
    varied("ring_bytes", "all_but_one_shard", BYTES),
    varied(
        "triton_matmul",
        "sum_in_the_inputs_dtype",
        edit(
            MATMUL,
            "dtype=tl.float32",
            "dtype=c_ptr.dtype.element_ty",
            '"ieee")',
            '"ieee").to(total.dtype)',
        ),
        "keep every running sum in float32",
    ),
    varied(
        "triton_attention",
        "maximum_starts_at_zero",
        edit(FORWARD, 'tl.full([BLOCK_Q], float("-inf"),', "tl.zeros([BLOCK_Q],"),
        "Start m at -inf",
    ),
    varied(
        "triton_attention_backward",
        "padded_keys_left_in",
        edit(BACKWARD, "    P = tl.where(keys[None, :] < T, P, 0.0)\n", ""),
        "overflows for a key that is masked or past T",
    ),
    varied(
        "time_call",
        "trusts_the_warm_up_to_drain",
        edit(TIMER, "    synchronize()\n    return stat", "    return stat"),
        "Earlier work was still running",
    ),
    varied(
        "read_profile",
        "parent_must_start_earlier",
        edit(PROFILE, "s <= start", "s < start"),
        "start together, the longer one contains",
    ),
    varied(
        "merge_outputs",
        "cleans_l_too",
        edit(MERGE, "logaddexp(L_a, L_b)", "logaddexp(L_a, L_b).nan_to_num()"),
        "must stay empty",
    ),
    varied(
        "ring_attention",
        "waits_only_to_receive",
        edit(RING, "in requests:", "in requests[:1]:"),
        "including the sends",
    ),
    varied(
        "ring_attention",
        "always_the_neighbours_positions",
        edit(RING, "positions[owner])", "positions[rank if result is None else rank - 1])"),
        "positions that are not theirs",
    ),
]
