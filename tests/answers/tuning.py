"""Synthetic answers to notebook 12."""

from tests.answers import edit, variations
from tests.support import course

REFERENCE = {name: e.source for name, e in course.assignment("12_making_it_fast").exercises.items()}
PRODUCT = 'tl.dot(p.to(v.dtype), v, input_precision="ieee")'
USELESS_DOT = (
    PRODUCT,
    f'{PRODUCT} + tl.dot(tl.zeros_like(p).to(v.dtype), v, input_precision="ieee")',
)
NO_SKIP = "k_stop = tl.minimum(q_start + BLOCK_Q, T) if CAUSAL else T", "k_stop = T"
ONE_STAGE = "causal, tuning", 'causal, tuning | {"num_stages": 1}'
BASE_E = (
    *(" * (scale * LOG2_E)", " * scale", "tl.exp2(m - m_new)", "tl.exp(m - m_new)"),
    *("tl.exp2(s - m_new[:, None])", "tl.exp(s - m_new[:, None])", "m * LN_2", "m"),
)
CLEAR_STOP = "(q_start if CAUSAL else T) // BLOCK_K * BLOCK_K"
ALL_MASKED = "MASKED=False", "MASKED=True"
NARROW = '"BLOCK_Q": 128, "BLOCK_K": 64, "num_warps": 4, "num_stages": 2'
WIDE = '"BLOCK_Q": 64, "BLOCK_K": 32, "num_warps": 4, "num_stages": 2'
REVERSED = "(tl.num_programs(2) - 1 - tl.program_id(2))"
IDS = "head, batch = tl.program_id(0), tl.program_id(1)"
USELESS, FUTURE, WAITS = "products that the result does not need", "no query may see", "waits for"
NOT_BASE_2 = "not in base 2"
KEY = '["d", "CAUSAL", "T_bucket"]'


def tuning(rows, keys, warps, stages):
    return f'"BLOCK_Q": {rows}, "BLOCK_K": {keys}, "num_warps": {warps}, "num_stages": {stages}'


def on_a_changed_loop(exercise, *pairs):
    return f"{edit(REFERENCE['two_loop_attention'], *pairs)}\n\n{REFERENCE[exercise]}"


ANSWERS = [
    *variations(
        "base2_attention",
        ci_only=True,
        scales_the_maximum=(
            None,
            *(" * (scale * LOG2_E)", "", "tl.max(s, axis=1))", "tl.max(s, axis=1) * (scale * LOG2_E))"),
            *("tl.exp2(s - ", "tl.math.exp2(s * (scale * LOG2_E) - "),
            *("m * LN_2 + tl.log(l)", "(m + tl.log2(l)) / LOG2_E"),
        ),
        notebook_5=(NOT_BASE_2, *BASE_E),
        notebook_5_with_useless_dots=(NOT_BASE_2, *BASE_E, *USELESS_DOT),
        notebook_5_with_one_stage=(NOT_BASE_2, *BASE_E, *ONE_STAGE),
        notebook_5_with_no_skip=(NOT_BASE_2, *BASE_E, *NO_SKIP),
        lse_in_base_2=("It is in base 2", "m * LN_2 + tl.log(l)", "m + tl.log2(l)"),
        mixed_units=("m is in base 2", "m * LN_2", "m"),
        converts_both=("already natural", "m * LN_2 + tl.log(l)", "(m + tl.log(l)) * LN_2"),
        alpha_in_base_e=("once there are several tiles", "tl.exp2(m - m_new)", "tl.exp(m - m_new)"),
        no_constant=("without multiplying them by log", "(scale * LOG2_E)", "scale"),
        not_folded=("every score 2 times", "(scale * LOG2_E)", "scale * LOG2_E"),
        useless_dots=(USELESS, *USELESS_DOT),
        one_stage=(WAITS, *ONE_STAGE),
        no_skip=(FUTURE, *NO_SKIP),
    ),
    *variations(
        "two_loop_attention",
        ci_only=True,
        always_masks_the_last=(None, CLEAR_STOP, "(q_start if CAUSAL else T - 1) // BLOCK_K * BLOCK_K"),
        both_masked=("masks the scores of every tile", *ALL_MASKED),
        both_masked_with_useless_dots=("masks the scores of every tile", *ALL_MASKED, *USELESS_DOT),
        neither_masked=("no loop with masks", "MASKED=True", "MASKED=False"),
        loads_still_masked=("a load of k or v still has one", "if MASKED:\n            k = ", "if True:\n            k = "),
        only_causal_gains=("unmasked loop could take this tile", "q_start if CAUSAL else T) //", "q_start if CAUSAL else 0) //"),
        tail_in_the_first_loop=("not a multiple of the tile", CLEAR_STOP, "q_start // BLOCK_K * BLOCK_K if CAUSAL else T"),
        not_rounded=("stop on a multiple of BLOCK_K", CLEAR_STOP, "q_start if CAUSAL else T // BLOCK_K * BLOCK_K"),
        strict_diagonal=("with causal=True", "<= rows[:, None]", "< rows[:, None]"),
        useless_dots=(USELESS, *USELESS_DOT),
        one_stage=(WAITS, *ONE_STAGE),
        no_skip=(FUTURE, *NO_SKIP),
    ),
    *variations(
        "resident_blocks",
        by_warps=(None, "sm.registers // block_registers", "sm.registers // (block_registers // warps) // warps"),
        not_rounded=("multiple of 8 first", "triton.cdiv(registers, 8) * 8", "registers"),
        always_rounded=("not rounded any further", "triton.cdiv(registers, 8)", "(registers // 8 + 1)"),
        per_warp=("32 threads has its own", " * 32", ""),
        no_reserve=("reserved_bytes", " + sm.reserved_bytes", ""),
        no_warps=("at most `sm.warps`", " sm.warps // warps,", ""),
        no_blocks=("at most `sm.blocks`", ", sm.blocks", ""),
        no_shared=("Shared memory runs out first", " by_shared,", ""),
    ),
    *variations(
        "fitted_attention",
        ci_only=True,
        fewer_keys=(None, NARROW, tuning(128, 32, 4, 3)),
        defaults=("its tiles are 64×64", NARROW, "", WIDE, ""),
        one_stage=(WAITS, NARROW, tuning(128, 32, 4, 1), WIDE, tuning(64, 32, 4, 1)),
        eight_warps=("(?s)often run one large block.*is short of registers\\. Two blocks of 8 warps leave each thread 128", NARROW, tuning(128, 64, 8, 2)),
        spills=("(?s)inner loop spills.*accept a few spills.*Lower BLOCK_K, so", NARROW, tuning(128, 128, 4, 2)),
        three_stages=("is short of shared memory.*49 KiB\\. To use less, lower num_stages", WIDE, tuning(64, 32, 4, 3)),
        as_the_tuned_kernel=("(?s)course's tuned kernel, often run one.*lower BLOCK_Q or BLOCK_K or num_stages", WIDE, tuning(128, 64, 8, 3)),
    ),
    *variations("fitted_attention", on_a_changed_loop("fitted_attention", *USELESS_DOT), useless_dots=(USELESS,)),
    *variations("fitted_attention", on_a_changed_loop("fitted_attention", *NO_SKIP), no_skip=(FUTURE,)),
    *variations(
        "longest_first_attention",
        ci_only=True,
        heads_and_entries_together=(
            None,
            *("(H, B, blocks)", "(H * B, blocks)", REVERSED, "(tl.cdiv(T, BLOCK_Q) - 1 - tl.program_id(1))"),
            *(IDS, "head, batch = tl.program_id(0) % H, tl.program_id(0) // H"),
        ),
        not_reversed=("even in one head", REVERSED, "tl.program_id(2)"),
        one_stage=(WAITS, *ONE_STAGE),
        entry_by_entry=(
            "must change most slowly",
            *("(H, B, blocks)", "(H, blocks, B)", REVERSED, REVERSED.replace("2", "1")),
            *(IDS, "head, batch = tl.program_id(0), tl.program_id(2)"),
        ),
        head_by_head=(
            "must change most slowly",
            *("(H, B, blocks)", "(blocks, H, B)", REVERSED, REVERSED.replace("2", "0")),
            *(IDS, "head, batch = tl.program_id(1), tl.program_id(2)"),
        ),
        one_too_far=("never written", "(2) - 1 - ", "(2) - "),
        ids_swapped=("out of bounds", IDS, "head, batch = tl.program_id(1), tl.program_id(0)"),
    ),
    *variations("longest_first_attention", on_a_changed_loop("longest_first_attention", *USELESS_DOT), useless_dots=(USELESS,)),
    *variations("longest_first_attention", on_a_changed_loop("longest_first_attention", *NO_SKIP), no_skip=(FUTURE,)),
    *variations(
        "described_attention",
        ci_only=True,
        three_stages=(None, "with_defaults(q, tuning)", 'with_defaults(q, {"num_stages": 3} | tuning)'),
        pointers=("through pointers", "    (B, H, T, d), tuning = ", "    return two_loop_attention(q, k, v, causal, **tuning)\n    (B, H, T, d), tuning = "),
        trusts_the_zeros=("Keys past T are getting weight", "else keys < T", "else keys >= 0"),
        first_head=("with several heads", "k_described.load([batch, head,", "k_described.load([batch, 0,"),
        both_masked=("unmasked loop could take this tile", *ALL_MASKED),
        useless_dots=(USELESS, *USELESS_DOT),
        one_stage=(WAITS, "with_defaults(q, tuning)", 'with_defaults(q, {"num_stages": 1} | tuning)'),
        no_skip=(FUTURE, *NO_SKIP),
    ),
    *variations(
        "sectors_touched",
        with_a_set=(None, "len(np.unique(addresses // 32))", "len({int(a) >> 5 for a in addresses.flat})"),
        elements=("one for each element", "addresses // 32", "addresses"),
        no_itemsize=("Multiply by `itemsize`", " * itemsize", ""),
        always_two_bytes=("which is 4 here", " * itemsize", " * 2"),
        cache_lines=("are four sectors", "// 32", "// 128"),
        by_size=("number of bytes is not enough", "len(np.unique(addresses // 32))", "addresses.size * itemsize / 32"),
        first_to_last=("between two rows", "len(np.unique(addresses // 32))", "np.ptp(addresses // 32) + 1"),
        row_by_row=("Two rows share", "len(np.unique(addresses // 32))", "sum(len(set(row // 32)) for row in addresses)"),
        contiguous=("is transposed", " * strides[1]", ""),
    ),
    *variations(
        "conflict_degree",
        in_place_of_the_chunk=(None, "chunks * 8 + columns % 8", "(columns ^ rows[:, None] % max_phase * 8)"),
        extra_passes=("With no conflict, the degree is 1", ".max()", ".max() - 1"),
        elements=("share a word", "np.unique(offsets // 2)", "(offsets // 2).ravel()"),
        bank_of_an_element=("from the word's number", "words % 32", "words * 2 % 32"),
        no_swizzle=("degree with no swizzle", " ^ (rows[:, None] % max_phase)", ""),
        swizzles_columns=("number of the chunk", "chunks * 8 + columns % 8", "(columns ^ rows[:, None] % max_phase)"),
        rotates=("with XOR", " ^ (rows[:, None] % max_phase)", " + (rows[:, None] % max_phase)"),
        drops_the_place=("keeps its place", " + columns % 8", ""),
    ),
    *variations(
        "attention_autotuner",
        with_heads=(None, KEY, '["H", "T_bucket", "CAUSAL", "d"]'),
        default_stages=("default of `triton.Config` is 3", ", num_stages=2", ""),
        no_small_tile=("lacks the configuration BLOCK_Q=32", ", (32, 32, 4)", ""),
        twice=("This one is extra", "(32, 32, 4)", "(32, 32, 4), (64, 64, 4)"),
        every_length=("changes with every sequence length", KEY, '["d", "CAUSAL", "T"]'),
        trusts_constexpr=("only the key makes it time again", KEY, '["T_bucket"]'),
        a_setting=("'BLOCK_Q', which does not describe", '"CAUSAL"', '"CAUSAL", "BLOCK_Q"'),
        keeps_none=("keeps no configuration", "max(arguments[\"T_bucket\"], shortest)", 'arguments["T_bucket"]'),
        by_the_length=("Do not compare with T", 'arguments["T_bucket"]', 'arguments["T"]'),
        keeps_all=("more rows than T_bucket", "<= tallest", "> 0"),
    ),
    *variations(
        "autotuned_attention",
        by_a_lambda=(None, "()[grid](", '()[lambda meta: (-(-meta["T"] // meta["BLOCK_Q"]), H, B)]('),
        largest_tile=("last rows have no program", 'meta["BLOCK_Q"]', "128"),
        smallest_tile=("Some programs have no rows", 'meta["BLOCK_Q"]', "32"),
        rounds_down=("Round the division up", 'triton.cdiv(T, meta["BLOCK_Q"])', 'T // meta["BLOCK_Q"]'),
        no_bucket=("rounded up to a power of two", "triton.next_power_of_2(T)", "T"),
        no_mask=("o is wrong with the configuration", "CAUSAL=causal", "CAUSAL=False"),
    ),
]  # fmt: skip
