"""An answer for each known mistake of a closed form that the other modules do not make."""

from tests.answers import Answer, costs

SIGNATURES = costs.SIGNATURES | {
    "achieved_tflops": "B, H, T, d, seconds, causal=False, backward=False",
    "ring_bytes": "T, ranks, heads, d, bytes_per_elem=2",
    "kv_cache_bytes": "T, n_layers, n_kv_heads, d, bytes_per_elem=2",
    "pipeline_time": "stages, n_tiles",
}
# b is bytes_per_elem, and n the number of query blocks.
NAMES = {"b": "bytes_per_elem", "q": "block_q", "k": "block_k", "n": "math.ceil(T / block_q)"}
WORK = "(14 if backward else 4) * T * T * d / (1 + causal) / seconds"

# For each exercise: name, returned expression, cause.
WRONG = {
    "attention_flops": [
        ("one_multiply", "T * T * d", "two FLOP"),
        ("exact_adds", "T * T * (2 * d - 1) + T * d * (2 * T - 1)", "not 2k - 1"),
        ("four_a_term", "8 * T * T * d", "counted twice"),
        *((f"softmax_{c}", f"T * T * (4 * d + {c})", "Leave out the softmax") for c in (1, 2, 3, 4, 6, 7)),
    ],
    "naive_hbm_bytes": [
        ("one_square", "(T * T + 4 * T * d) * {b}", "two T×T matrices"),
        ("three_squares", "(3 * T * T + 4 * T * d) * {b}", "One T×T transfer"),
        ("no_output", "(4 * T * T + 3 * T * d) * {b}", "One T×d matrix"),
        ("all_twice", "2 * (2 * T * T + 4 * T * d) * {b}", "read or written only once"),
        ("inputs_only", "4 * T * d * {b}", "S and P are missing"),
        ("entries", "4 * T * T + 4 * T * d", "result is in bytes"),
    ],
    "roofline_time": [
        ("milliseconds", "1000 * max(flops / flops_per_s, n_bytes / bytes_per_s)", "not milliseconds"),
        ("swapped_rates", "max(flops / bytes_per_s, n_bytes / flops_per_s)", "rates are swapped"),
        ("inverted", "max(flops_per_s / flops, bytes_per_s / n_bytes)", "division is inverted"),
        ("rate", "min(flops_per_s, flops / n_bytes * bytes_per_s)", "That is the throughput"),
    ],
    "saved_probability_bytes": [
        ("linear", "T * heads * batch * layers * {b}", "not T"),
        ("one_head", "T * T * batch * layers * {b}", "`heads` is not"),
        ("one_sequence", "T * T * heads * layers * {b}", "`batch` is not"),
        ("entries", "T * T * heads * batch * layers", "result is in bytes"),
    ],
    "count_blocks": [
        ("half", "{n} * math.ceil(T / {k}) / (1 + causal)", "more than half"),
        ("below_the_diagonal", costs.TILES.format("j + block_k <= i"), "diagonal are left out"),
    ],
    "extra_memory": [
        ("with_S", "2 * T * T * {b}, 4 * T", "Count only P"),
        ("entries", "T * T, 4 * T", "Use bytes_per_elem"),
        ("always_bf16", "2 * T * T, 4 * T", "Use bytes_per_elem"),
    ],
    "sram_bytes": [
        ("narrow_scores", "(({q} + 2 * {k}) * d + {q} * {k}) * {b} + 4 * {q} * d", "are float32"),
        ("narrow_accumulator", "2 * ({q} + {k}) * d * {b} + 4 * {q} * {k}", "are float32"),
        ("no_scores", "({q} + 2 * {k}) * d * {b} + 4 * {q} * d", "scores is missing"),
        ("no_V", "({q} + {k}) * d * {b} + 4 * {q} * ({k} + d)", "only one is counted"),
        ("inputs_only", "({q} + 2 * {k}) * d * {b}", "both missing"),
        ("V_like_Q", "(2 * {q} + {k}) * d * {b} + 4 * {q} * ({k} + d)", "Q has block_q rows"),
        ("with_m_and_l", "({q} + 2 * {k}) * d * {b} + 4 * {q} * ({k} + d + 2)", "Leave out m and l"),
    ],
    "flash_hbm_bytes": [
        ("K_and_V_only", "2 * {n} * T * d * {b}", "The read of Q and the write of O"),
        ("no_O", "(2 * {n} + 1) * T * d * {b}", "only one of them"),
        ("no_V", "({n} + 2) * T * d * {b}", "both K and V"),
        ("all_reread", "4 * {n} * T * d * {b}", "Only K and V are re-read"),
        ("entries", "(2 * {n} + 2) * T * d", "Use bytes_per_elem"),
        ("with_L", "(2 * {n} + 2) * T * d * {b} + 4 * T", "Leave out L"),
        ("all_padded", "(2 * {n} + 2) * {n} * {q} * d * {b}", "not padded"),
    ],
    "achieved_tflops": [
        ("plain_flops", f"B * H * {WORK}", "in FLOP/s"),
        ("one_sequence", f"H * {WORK} / 1e12", "Every sequence"),
        ("first_head", f"B * {WORK} / 1e12", "Every head"),
        ("one_of_each", f"{WORK} / 1e12", "one head of one sequence"),
    ],
    "ring_bytes": [
        ("one_step", "2 * heads * (T // ranks) * d * {b}", "one step"),
        ("first_head", "(ranks - 1) * 2 * (T // ranks) * d * {b}", "Every head"),
        ("Q_travels", "(ranks - 1) * 3 * heads * (T // ranks) * d * {b}", "Q stays"),
        ("both_ways", "(ranks - 1) * 4 * heads * (T // ranks) * d * {b}", "not what it receives"),
        ("all_ranks", "(ranks - 1) * 2 * heads * T * d * {b}", "whole ring"),
    ],
    "kv_cache_bytes": [
        ("first_head", "2 * T * n_layers * d * {b}", "Every KV head"),
        ("for_a_token", "2 * n_layers * n_kv_heads * d * {b}", "one token's share"),
        ("squares_T", "2 * T * T * n_layers * n_kv_heads * d * {b}", "linear in T"),
    ],
    "pipeline_time": [("paced_by_the_first", "sum(stages) + (n_tiles - 1) * stages[0]", "not by the first")],
}  # fmt: skip

ANSWERS = [
    Answer(exercise, name, f"import math\ndef {exercise}({SIGNATURES[exercise]}):\n    return {result.format(**NAMES)}\n", cause)
    for exercise, rows in WRONG.items()
    for name, result, cause in rows
]  # fmt: skip
