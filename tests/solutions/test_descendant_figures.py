"""What the prose of notebooks 09 to 11 says is what their demos compute from the reference answers."""

import math
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from flashcourse import gpus, published
from flashcourse.running import marking
from tests.support import course

DECODING, SPARSE, PRECISION = "09_decoding", "10_sparse_and_linear", "11_low_precision"
ONE_BACK, SINK = "layer 4, head 11", "layer 5, head 1"


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """The arrays are small, and NumPy's and torch's thread pools would only fight."""
    with threadpool_limits(1):
        yield


def demo(stem, marker):
    """The names left by the one demo that contains `marker`. Nothing is drawn or timed."""
    lesson = course.assignment(stem)
    names = marking.given_namespace(lesson)
    for exercise in lesson.exercises.values():
        exec(exercise.source, names)
    cells = course.student_notebook(stem).cells
    (source,) = [c.source for c in cells if c.source.startswith("%%demo") and marker in c.source]
    names["plots"] = mock.Mock()
    with mock.patch("flashcourse.measure.seconds", return_value=0):
        exec(source.removeprefix("%%demo"), names)
    return names


def says(stem, *phrases):
    cells = course.source_notebook(stem).cells
    prose = " ".join(" ".join(c.source for c in cells if c.cell_type == "markdown").split())
    assert [phrase for phrase in phrases if phrase not in prose] == []


def test_decoding_is_one_flop_a_byte():
    names = demo(DECODING, "tokens a second")
    ridge = gpus.ridge_point(names["gpu"])
    says(
        DECODING,
        f"The intensity is {names['flops'] / names['n_bytes']:g} FLOP per byte",
        f"is {ridge:.0f}. That is far worse",
        f"H100's {names['gpu'].sms} SMs",
    )


def test_decoding_and_splitting_differ_from_attention_by_rounding_alone():
    assert demo(DECODING, "from causal attention")["difference"] < 1e-12
    assert max(demo(DECODING, "n_chunks")["differences"].values()) < 1e-12


def test_two_chunks_by_hand():
    names = demo(DECODING, "exp(L)")
    q, K, V = np.ones((1, 1)), names["scores"][None, :, None], names["values"][None, :, None]
    attend = names["decode_attention"]
    (first, _), (second, part) = (attend(q, K[:, a : a + 2], V[:, a : a + 2]) for a in (0, 2))
    o, total = names["split_kv_attention"](attend, q, K, V, [0, 2, 4])
    says(
        DECODING,
        f"outputs are {first.item():.1f} and {second.item():.1f}",
        f"it is {o.item():.1f}",
        f"holds {np.exp(part - total).item():.0%} of the total",
    )


def test_absorbing_gives_the_same_result_in_a_fraction_of_the_memory():
    names = demo(DECODING, "peaks")
    assert names["difference"] < 1e-12
    assert names["peaks"]["expanded"] > 20 * names["peaks"]["absorbed"]


def test_the_three_caches():
    names = demo(DECODING, "more_arithmetic")
    mha, gqa, mla = names["intensities"].values()
    says(
        DECODING,
        f"from {mha:.0f} to {gqa:.0f} to {mla:.0f}",
        f"{names['more_arithmetic']:.2f} times the arithmetic",
        f"{names['rotary']} extra numbers",
        f"the {names['c']} latent numbers",
    )
    assert 0.8 < mla / gpus.ridge_point(names["gpu"]) < 1
    caches = demo(DECODING, "caches =")["caches"]
    # DeepSeek-V2's Table 1 equates this cache to 2.25 KV heads.
    assert 8 * caches["MLA"][0] / caches["GQA, 8 KV heads"][0] == 2.25


def test_flash_decoding_is_flat_over_batches_of_equal_size():
    table = published.quoted("flash_decoding")
    assert len({batch * T for batch, T in zip(table["batch"], table["T"], strict=True)}) == 1
    assert max(table["flash_decoding_us"]) < 1.5 * min(table["flash_decoding_us"])


def test_a_window_loses_the_sink_and_a_choice_keeps_it():
    names = demo(SPARSE, "on_first")
    window, chosen = names["changes"], demo(SPARSE, "decode_sparsely")["changes"]
    assert max(window[ONE_BACK]) < 1e-3
    assert names["on_first"][SINK] > 0.85
    assert names["activations"].gpt2_tokens()[0] == "The"
    says(
        SPARSE,
        f"changes by {window[SINK][-1]:.0%} even",
        f"from {window[SINK][-1]:.0%} to {chosen[SINK][-1]:.0%}",
        f"now changes by {chosen[ONE_BACK][0]:.0%}",
    )
    assert chosen[ONE_BACK][1] < 1e-3


def test_the_importance_by_hand():
    votes = np.array([[0.1, 0.5, 0.3, 1e-9, 0.1], [0.1, 1e-9, 0.3, 0.4, 0.2]])
    chosen = course.reference("choose_blocks")(math.sqrt(2) * np.eye(2), np.log(votes).T, 3)
    says(SPARSE, "we keep blocks {}, {} and {}".format(*chosen))


def test_linear_attention_is_another_function_with_a_limited_memory():
    changes = demo(SPARSE, "with_ones")["changes"].values()
    says(SPARSE, f"between {min(changes):.0%} and {max(changes):.0%}")
    names = demo(SPARSE, "recalled")
    linear = dict(zip(names["lengths"], names["recalled"]["linear attention"], strict=True))
    assert min(names["recalled"]["softmax attention"]) == linear[64] == 1
    assert linear[128] > 0.9 > linear[256] > 0.5 > linear[512]


def test_our_count_of_what_nsa_reads_is_the_papers():
    names = demo(SPARSE, "fixed_keys")
    tokens = dict(zip(names["lengths"], names["read"]["NSA"], strict=True))
    assert tokens[8192] / names["token_bytes"] == 2048  # its Table 4
    assert round(names["saving"], 1) == 11.6


def test_fp8_and_int8_by_hand():
    fp8 = demo(PRECISION, "patterns")["fp8"]
    normal = fp8[fp8 >= 2**-6]
    worst = np.max(np.diff(normal) / (normal[1:] + normal[:-1]))
    says(PRECISION, f"up to {fp8.max():.0f}.", f"can reach {worst:.0%} of it")
    quantize = course.reference("quantize_int8")
    for row in ([0.304, -1.27, 0.018], [0.304, -1.27, 0.018, 127]):
        says(PRECISION, "$({}, {}, {})$".format(*quantize(np.array([row]), 1)[0][0]))
    R = course.reference("hadamard_rotation")(np.ones(4))
    assert ([8, 0, 0, 0] @ R).tolist() == [4, 4, 4, 4]
    assert ([4, 4, 4, 4] @ R).tolist() == [8, 0, 0, 0]


@pytest.fixture(scope="module")
def table():
    return demo(PRECISION, "error_table")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "before", "after", "least", "most"),
    [
        ("no outliers", "FP8, per-block", "INT8, per-block", 2.5, 3.5),
        ("one outlier token", "INT8, per-tensor", "INT8, per-block", 2, math.inf),
        ("one outlier token", "FP8, per-tensor", "FP8, per-block", 0.9, 1.1),
        ("offset in all keys", "INT8, per-tensor", "INT8, per-block", 0.9, 1.1),
        ("offset in all keys", "INT8, per-block", "INT8, per-block, smoothed", 5, math.inf),
        ("offset in all keys", "FP8, per-block", "FP8, per-block, rotated", 0, 1),
        ("one outlier column", "INT8, per-block", "INT8, per-block, smoothed", 0.9, 1.1),
        ("one outlier column", "INT8, per-block", "INT8, per-block, rotated", 3, math.inf),
        ("one outlier column", "FP8, per-block", "FP8, per-block, rotated", 1.5, math.inf),
        ("rare large entries", "INT8, per-block", "INT8, per-block, rotated", 2.7, 3.3),
        ("rare large entries", "FP8, per-tensor", "FP8, per-block, rotated", 1, 2.6),
    ],
)
def test_how_much_each_fix_helps(table, kind, before, after, least, most):
    assert least < table["errors"][kind][before] / table["errors"][kind][after] < most


@pytest.mark.slow
def test_fp8_gains_from_blocks_in_an_outlier_column_mostly_because_their_peaks_are_exact(table):
    exact_peaks = table["to_fp8"]

    def gain(shift):
        """With a shift, a block's largest entry falls between two FP8 numbers."""
        with mock.patch.dict(table, to_fp8=lambda X: exact_peaks(X * shift) / shift):
            one, blocks = (
                np.median(
                    [
                        table["output_error"](table["methods"][name](Q, K), Q, K, V)
                        for Q, K, V in table["inputs"]["one outlier column"]
                    ]
                )
                for name in ("FP8, per-tensor", "FP8, per-block")
            )
        return one / blocks

    halfway = np.arange(256 + 16, 448, 32) / 448
    assert np.mean([gain(shift) for shift in halfway]) - 1 < (gain(1) - 1) / 2


@pytest.mark.slow
def test_real_heads_in_eight_bits(table):
    heads = [row for kind, row in table["errors"].items() if kind.startswith("GPT-2")]
    int8, fp8 = (
        np.array(
            [[error for name, error in row.items() if name.startswith(dtype)] for row in heads]
        )
        for dtype in ("INT8", "FP8")
    )
    assert np.all(int8.max(axis=1) < fp8.min(axis=1))
    says(PRECISION, f"about {int8.max():.0%} in INT8, and {fp8.max():.0%} in FP8")


def test_the_overlap_model():
    names = demo(PRECISION, "b200_exp_per_s")
    gains = [
        row["all stages overlap"] / row["copies overlap"] for row in names["modelled"].values()
    ]
    says(PRECISION, f"a factor of {gains[0]:.1f} on an H100", "This is a model, not a measurement.")
    assert [round(gain, 1) for gain in gains[1:]] == [2, 2]
    modelled, quoted = names["plots"].overlap.rates.call_args.args
    assert all(quoted[name] < 0.8 * row["all stages overlap"] for name, row in modelled.items())
    finishes = demo(PRECISION, "finishes")["finishes"]
    assert [unit[:3] for unit in finishes] == [[1, 2, 3], [4, 7, 10], [6, 9, 12]]


def test_the_threshold_saves_rescales_and_stays_exact():
    names = demo(PRECISION, "later_tiles")
    at = names["limits"].index(published.quoted("flash_attention_4")["rescale_factor"])
    left = {head: count[at] for head, count in names["counts"].items()}
    says(PRECISION, f"Of {4 * names['later_tiles']} rescales, {sum(left.values())} are left")
    assert [head for head, count in left.items() if count] == [ONE_BACK]
    assert names["worst"] < 1e-12


@pytest.mark.parametrize(
    ("stem", "entry", "phrase"),
    [
        (DECODING, "flash_decoding", "up to {generation_speedup} times faster"),
        (DECODING, "flash_mla", "{gb_per_s} GB/s when memory-bound and {tflops} TFLOP/s"),
        (SPARSE, "minimax_text_01", "after every {linear_layers_per_softmax_layer} linear"),
        (
            SPARSE,
            "native_sparse_attention",
            "{n_blocks} chosen blocks of {block} and to a window of {window}",
        ),
        (
            SPARSE,
            "native_sparse_attention",
            "speed-up of {forward_speedup:g} in the forward pass and {backward_speedup:g} in the",
        ),
        (
            PRECISION,
            "sage_attention_2pp",
            "{int8_speedup} times FlashAttention-2's speed with INT8, and {int4_speedup}",
        ),
        (PRECISION, "flash_attention_3", "{fp16_tflops} TFLOP/s in fp16 and close to {fp8_tflops}"),
        (PRECISION, "flash_attention_3", "FP8 error {fp8_error_reduction} times smaller"),
        (PRECISION, "flash_attention_3", "from {without_pingpong_tflops} TFLOP/s"),
        (PRECISION, "flash_attention_3", "{with_pingpong_tflops[0]} and {with_pingpong_tflops[1]}"),
        (PRECISION, "flash_attention_4", "up to {tflops} TFLOP/s"),
        (PRECISION, "flash_attention_4", "weights reach {rescale_factor}"),
    ],
)
def test_quoted_figures_are_those_on_file(stem, entry, phrase):
    says(stem, phrase.format(**published.quoted(entry)))
