"""Answers to the closed-form exercises of notebooks 01 and 03."""

from tests.answers import Answer

SIGNATURES = {
    "attention_flops": "T, d",
    "naive_hbm_bytes": "T, d, bytes_per_elem=2",
    "roofline_time": "flops, n_bytes, flops_per_s, bytes_per_s",
    "saved_probability_bytes": "T, heads, batch=1, layers=1, bytes_per_elem=2",
    "count_blocks": "T, block_q, block_k, causal=False",
    "extra_memory": "T, bytes_per_elem=2",
    "sram_bytes": "block_q, block_k, d, bytes_per_elem=2",
    "flash_hbm_bytes": "T, d, block_q, bytes_per_elem=2",
}
TILES = "sum(not causal or {} for i in range(0, T, block_q) for j in range(0, T, block_k))"

# exercise, name, returned expression, cause
TABLE = [
    ("attention_flops", "floats", "2.0 * T * d * T + 2.0 * T * T * d", None),
    ("attention_flops", "numpy_product", "np.prod([4, T, T, d])", None),
    ("attention_flops", "one_product", "2 * T * T * d", "two matmuls"),
    ("attention_flops", "squares_d", "4 * T * d * d", "T and d are swapped"),
    ("attention_flops", "counts_softmax", "4 * T * T * d + 5 * T * T", "Leave out the softmax"),
    ("attention_flops", "no_return", "None", "`return` missing"),
    (
        "naive_hbm_bytes",
        "by_kernel",
        "bytes_per_elem * sum([2*T*d + T*T, 2*T*T, T*T + 2*T*d])",
        None,
    ),
    (
        "naive_hbm_bytes",
        "written_only",
        "(2 * T * T + 4 * T * d) * bytes_per_elem",
        "each moved twice",
    ),
    ("naive_hbm_bytes", "no_inputs", "4 * T * T * bytes_per_elem", "Q, K, V and O are missing"),
    (
        "naive_hbm_bytes",
        "always_bf16",
        "8 * T * (T + d)",
        "multiply the number of entries by bytes_per_elem",
    ),
    (
        "roofline_time",
        "array",
        "np.max(np.array([flops, n_bytes]) / [flops_per_s, bytes_per_s])",
        None,
    ),
    ("roofline_time", "adds", "flops / flops_per_s + n_bytes / bytes_per_s", "overlap"),
    ("roofline_time", "minimum", "min(flops / flops_per_s, n_bytes / bytes_per_s)", "shorter time"),
    ("roofline_time", "traffic_only", "n_bytes / bytes_per_s", "Only the traffic"),
    (
        "saved_probability_bytes",
        "product",
        "math.prod((T**2, heads, batch, layers, bytes_per_elem))",
        None,
    ),
    (
        "saved_probability_bytes",
        "one_layer",
        "T * T * heads * batch * bytes_per_elem",
        "`layers` is not",
    ),
    (
        "saved_probability_bytes",
        "with_S",
        "2 * T * T * heads * batch * layers * bytes_per_elem",
        "S is not",
    ),
    ("count_blocks", "pairs", TILES.format("j < min(i + block_q, T)"), None),
    ("count_blocks", "unclamped", TILES.format("j < i + block_q"), None),
    (
        "count_blocks",
        "closed_form_rows",
        "sum(-(-(min(i + block_q, T) if causal else T) // block_k) for i in range(0, T, block_q))",
        None,
    ),
    ("count_blocks", "floors", "(T // block_q) * (T // block_k)", "round the number of blocks up"),
    ("count_blocks", "ignores_causal", TILES.format("True"), "`causal` is ignored"),
    ("count_blocks", "one_too_many", TILES.format("j <= i + block_q"), "one tile too many"),
    ("count_blocks", "compares_starts", TILES.format("j <= i"), "only for equal blocks"),
    (
        "count_blocks",
        "strict",
        TILES.format("j < min(i + block_q, T) - 1"),
        "right only for equal blocks",
    ),
    ("extra_memory", "list", "[T**2 * bytes_per_elem, T * np.dtype('float32').itemsize]", None),
    ("extra_memory", "L_in_bf16", "T * T * bytes_per_elem, T * bytes_per_elem", "L is float32"),
    ("extra_memory", "keeps_m_and_l", "T * T * bytes_per_elem, 8 * T", "single number L"),
    ("extra_memory", "swapped", "4 * T, T * T * bytes_per_elem", "order is"),
    (
        "sram_bytes",
        "term_by_term",
        "sum(r * d * bytes_per_elem for r in (block_q, block_k, block_k)) + 4 * block_q * (d + block_k)",
        None,
    ),
    (
        "sram_bytes",
        "all_bf16",
        "((2 * block_q + 2 * block_k) * d + block_q * block_k) * bytes_per_elem",
        "float32",
    ),
    (
        "sram_bytes",
        "no_accumulator",
        "(block_q + 2 * block_k) * d * bytes_per_elem + 4 * block_q * block_k",
        "accumulator is missing",
    ),
    (
        "flash_hbm_bytes",
        "ranges",
        "bytes_per_elem * T * d * (2 + 2 * len(range(0, T, block_q)))",
        None,
    ),
    ("flash_hbm_bytes", "best_case", "4 * T * d * bytes_per_elem", "read again"),
    (
        "flash_hbm_bytes",
        "fractional",
        "2 * T * d * (1 + T / block_q) * bytes_per_elem",
        "round the number",
    ),
]

ANSWERS = [
    Answer(exercise, name, f"def {exercise}({SIGNATURES[exercise]}):\n    return {result}\n", cause)
    for exercise, name, result, cause in TABLE
]
