"""Models of transformers on the interpreted kernels, against their own eager attention."""

import copy
import functools
import itertools
import re
import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.kernels import DEVICE
from tests.support.paths import ROOT

# isort: split
import flashkernels

transformers = pytest.importorskip("transformers")

from transformers import masking_utils  # noqa: E402

from flashkernels.huggingface import layer  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    # Its new name, `cache`, is unknown to the older releases that we support.
    pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated"),
]

# Weights this large give scores of several units, which the soft cap and the sinks then change.
SMALL = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}  # fmt: skip
GROUPED = {**SMALL, "num_key_value_heads": 1, "head_dim": 16}
CONFIGS = {
    "llama": GROUPED,
    "mistral": {**GROUPED, "sliding_window": 5},
    "phi3": {**SMALL, "num_key_value_heads": 2, "hidden_size": 192, "initializer_range": 0.12},
    "gemma2": {**GROUPED, "head_dim": 256, "sliding_window": 5, "attn_logit_softcapping": 2.0},
    "gpt_oss": {**GROUPED, "head_dim": 64, "sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 2, "experts_implementation": "eager"},
    "deepseek_v3": {**SMALL, "num_key_value_heads": 2, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "q_lora_rank": 16, "kv_lora_rank": 16, "first_k_dense_replace": 2},
    "gpt2": {**SMALL, "scale_attn_by_inverse_layer_idx": True},
    "bert": SMALL,
    "vit": {**SMALL, "image_size": 8, "patch_size": 4},
    "whisper": {"vocab_size": 64, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_mel_bins": 4, "max_source_positions": 7, "init_std": 0.3, "pad_token_id": 0},
    "t5": {"vocab_size": 64, "d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2},
    "modernbert": {**SMALL, "local_attention": 4},
    "llama4_text": {**GROUPED, "attention_chunk_size": 4, "intermediate_size_mlp": 32, "num_local_experts": 2},
    "gemma3": {"text_config": {**GROUPED, "sliding_window": 5}, "vision_config": {**SMALL, "image_size": 8, "patch_size": 4}, "mm_tokens_per_image": 4},
    "doge": GROUPED,
    "xlnet": {"vocab_size": 64, "d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 32},
}  # fmt: skip
FAMILIES = ["llama", "mistral", "phi3", "gemma2", "gpt_oss", "deepseek_v3"]

TOKENS = torch.randint(3, 64, (2, 12), generator=torch.Generator().manual_seed(0)).to(DEVICE)
PADDING = {
    "none": None,
    "left": ["111111111111", "000011111111"],
    "right": ["111111111111", "111111110000"],
    "both": ["000011111111", "111111110000"],
    "holes": ["001111111111", "110111001111"],  # the second was padded right, in two of the STEPS
}
# With a window of 5: before it fills, as it fills, and once it is full.
STEPS = [3, 1, 4, 1, 3]


def cases(*axes, default):
    """Every combination, with all but the `default` ones left to CI."""
    for case in itertools.product(*axes):
        yield pytest.param(*case, marks=() if case in default else pytest.mark.ci)


@pytest.fixture(autouse=True)
def registered():
    flashkernels.register()


def build(family, implementation="flashkernels", **changes):
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(CONFIGS[family]) | changes)
    auto = transformers.AutoModelForCausalLM if family in FAMILIES else transformers.AutoModel
    torch.manual_seed(0)
    return auto.from_config(config, attn_implementation=implementation).to(DEVICE).eval()


def pair(family, **changes):
    """The model with our attention, and with eager attention."""
    return build(family, **changes), build(family, "eager", **changes)


def padding(name):
    """The attention mask, and where the real tokens are."""
    rows = PADDING[name] or ["1" * 12] * 2
    mask = torch.tensor([[int(digit) for digit in row] for row in rows], device=DEVICE)
    return mask if PADDING[name] else None, mask.bool()


def error(got, expected):
    return ((got - expected).abs().max() / expected.abs().max()).item()


def assert_same(got, expected):
    assert got.shape == expected.shape and error(got, expected) < 1e-4


def with_gradients(model, logits):
    """The logits and, for a loss that weighs each differently, the gradient of every parameter."""
    weights = torch.randn(logits.shape, generator=torch.Generator().manual_seed(1)).to(DEVICE)
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad((logits * weights).sum(), parameters)
    return {"logits": logits.detach(), **dict(zip(names, gradients, strict=True))}


def assert_all_same(got, expected):
    errors = {name: error(got[name], expected[name]) for name in expected}
    assert all(e < 1e-4 for e in errors.values()), errors


def real_logits(model, padded):
    mask, real = padding(padded)
    return model(TOKENS, attention_mask=mask).logits[real]


@pytest.fixture
def calls(monkeypatch):
    """The name and arguments of each call to the kernels."""
    seen = []

    def spy(name, function, *args, **kwargs):
        seen.append((name, args, kwargs))
        return function(*args, **kwargs)

    for name in ("attention", "packed_attention"):
        monkeypatch.setattr(layer, name, functools.partial(spy, name, getattr(layer, name)))
    return seen


@pytest.mark.parametrize(
    ("family", "padded"),
    list(cases(FAMILIES, ["none", "left", "right"], default=[("gemma2", "right"), ("gpt_oss", "left")])),
)  # fmt: skip
def test_prefill_and_gradients(family, padded, calls):
    assert_all_same(*(with_gradients(m, real_logits(m.train(), padded)) for m in pair(family)))
    dimensions = {"phi3": (96, 96), "gemma2": (256, 256), "gpt_oss": (64, 64), "deepseek_v3": (192, 128)}  # fmt: skip
    assert [(name, q.shape[3], v.shape[3]) for name, (q, _, v, _), _ in calls] == 2 * [
        ("attention", *dimensions.get(family, (16, 16)))
    ]


@pytest.mark.parametrize(
    ("family", "option"),
    [("gemma2", "softcap"), ("gemma2", "window"), ("gpt_oss", "sinks"), ("gpt_oss", "window"), ("mistral", "window"), ("deepseek_v3", "key_mask"), ("phi3", "key_mask"), ("llama", "key_mask")],
)  # fmt: skip
@pytest.mark.ci
@torch.no_grad()
def test_these_models_would_show_an_option_that_was_left_out(family, option, monkeypatch):
    attention = layer.attention

    def without(*args, **options):
        return attention(*args, **options | {option: None})

    monkeypatch.setattr(layer, "attention", without)
    assert error(*(real_logits(model, "left") for model in pair(family))) > 1e-2


def new_cache(kind, config):
    if kind == "static":
        return transformers.StaticCache(config=config, max_cache_len=16)
    # Only a cache that knows the config drops the keys that have left the window.
    return transformers.DynamicCache(config=config if kind == "sliding" else None)


@torch.no_grad()
def in_steps(model, kind, padded):
    mask, real = padding(padded)
    cache, logits = new_cache(kind, model.config), []
    for start, end in itertools.pairwise([0, *itertools.accumulate(STEPS)]):
        so_far = None if mask is None else mask[:, :end]
        logits.append(model(TOKENS[:, start:end], so_far, past_key_values=cache).logits)
    return torch.cat(logits, 1)[real]


@pytest.mark.parametrize(
    ("family", "kind", "padded"),
    [
        *cases(FAMILIES, ["dynamic", "static"], ["holes"], default=[("gpt_oss", "static", "holes")]),
        *cases(["mistral", "gemma2", "gpt_oss"], ["sliding"], ["holes"], default=[("mistral", "sliding", "holes")]),
        *cases(["gpt_oss"], ["dynamic", "sliding", "static"], ["none"], default=[]),
    ],
)  # fmt: skip
def test_on_a_cache(family, kind, padded):
    assert_same(*(in_steps(model, kind, padded) for model in pair(family)))


@pytest.mark.ci
def test_a_window_on_a_static_cache_that_keeps_every_key():
    ours, eager = pair("mistral")
    full = build("llama").config

    @torch.no_grad()
    def step(model):
        cache = new_cache("static", full)
        model(TOKENS[:, :11], past_key_values=cache)
        return model(TOKENS[:, 11:], past_key_values=cache).logits

    assert_same(step(ours), step(eager))


def generated(model, kind, tokens, **options):
    out = model.generate(TOKENS, attention_mask=padding("left")[0], min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False, cache_implementation=kind, output_logits=True, return_dict_in_generate=True, **options)  # fmt: skip
    return torch.stack(out.logits)


@pytest.mark.parametrize(
    ("family", "kind"),
    list(cases(["llama", "gemma2"], ["dynamic", "static"], default=[("llama", "static")])),
)
def test_generate(family, kind):
    assert_same(*(generated(model, kind, 2, disable_compile=True) for model in pair(family)))


@pytest.mark.parametrize(("family",), list(cases(FAMILIES, default=[("llama",)])))
def test_under_autocast_it_is_about_as_accurate_as_eager(family):
    ours, eager = pair(family)
    exact = with_gradients(eager, real_logits(eager, "both"))

    def mean_error(model):
        with torch.autocast(torch.device(DEVICE).type, torch.bfloat16):
            logits = real_logits(model, "both")
        assert logits.dtype == torch.bfloat16
        got = with_gradients(model, logits)
        return torch.stack([(got[n] - exact[n]).norm() / exact[n].norm() for n in exact]).mean()

    assert mean_error(ours) < 2 * mean_error(eager) < 0.3


SEQUENCES = [TOKENS[0, :8], TOKENS[0, 8:9], TOKENS[1, :3]]


def each_alone(model):
    return torch.cat([model(tokens[None]).logits for tokens in SEQUENCES], 1)


def flattened(by):
    """Rotary embeddings are relative, so these models do not need the positions to restart."""
    collator = transformers.DataCollatorWithFlattening(
        return_position_ids=by == "positions", return_flash_attn_kwargs=by == "cu_seq_lens"
    )
    batch = collator([{"input_ids": tokens.tolist()} for tokens in SEQUENCES])
    return {name: x.to(DEVICE) if torch.is_tensor(x) else x for name, x in batch.items()}


@pytest.mark.parametrize(
    ("family", "by", "use_cache"),
    [
        *cases(["mistral"], ["positions", "cu_seq_lens"], [False, True], default=[("mistral", "positions", True)]),
        *cases(["gemma2", "gpt_oss", "deepseek_v3"], ["positions"], [True], default=[]),
    ],
)  # fmt: skip
def test_a_padding_free_batch_matches_each_sequence_alone(family, by, use_cache, calls):
    ours, eager = pair(family)
    together = ours(**flattened(by), use_cache=use_cache).logits
    assert_all_same(with_gradients(ours, together), with_gradients(eager, each_alone(eager)))
    assert [name for name, *_ in calls] == ["packed_attention"] * 2


@pytest.mark.parametrize("use_cache", [False, True])
@torch.no_grad()
def test_each_row_of_a_batch_may_be_packed_differently(use_cache):
    ours, eager = pair("mistral", num_hidden_layers=1)
    positions = torch.tensor([[*range(9), *range(3)], [*range(3, 15)]], device=DEVICE)
    expected = eager(TOKENS, position_ids=positions, use_cache=False).logits
    assert_same(ours(TOKENS, position_ids=positions, use_cache=use_cache).logits, expected)


class Reads(TorchDispatchMode):
    """Counts the operations for which a host would wait for its GPU."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags})  # fmt: skip
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("kind", "padded", "waits"),
    [("dynamic", "holes", [0, 0, 0]), ("dynamic", "none", [1, 0, 0]), ("static", "holes", [0, 0, 1])],
)  # fmt: skip
@torch.no_grad()
def test_layers_neither_copy_the_cache_nor_wait_for_the_gpu(kind, padded, waits, monkeypatch):
    model, (mask, _), stores = build("llama", num_hidden_layers=3), padding(padded), []
    cache = new_cache(kind, model.config)

    def record(q, k, v, *args, **options):
        stores.append((k.data_ptr(), v.data_ptr()))
        return q

    monkeypatch.setattr(layer, "attention", record)
    for (start, end), expected in zip([(0, 8), (8, 9), (9, 12)], waits, strict=True):
        with Reads() as reads:
            so_far = None if mask is None else mask[:, :end]
            model(TOKENS[:, start:end], so_far, past_key_values=cache)
        assert reads.count == expected
        assert stores[-3:] == [(x.keys.data_ptr(), x.values.data_ptr()) for x in cache.layers]


@pytest.mark.parametrize(
    ("family",), list(cases(["bert", "gpt2", "vit", "whisper"], default=[("bert",)]))
)
@torch.no_grad()
def test_other_kinds_of_model(family, calls):
    mask, real = padding("both")
    noise = torch.randn(2, 4, 8, 14, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    inputs = {
        "vit": {"pixel_values": noise[:, :3, :, :8]},
        "whisper": {"input_features": noise[:, :, 0], "decoder_input_ids": TOKENS, "decoder_attention_mask": mask},
    }.get(family, {"input_ids": TOKENS, "attention_mask": mask})  # fmt: skip
    compared = ... if family == "vit" else real
    assert_same(*(model(**inputs).last_hidden_state[compared] for model in pair(family)))
    assert len(calls) == (3 if family == "whisper" else 2)


@pytest.mark.parametrize("how", ["from_pretrained", "set_attn_implementation", "config"])
@torch.no_grad()
def test_each_way_to_choose_it(how, calls, tmp_path):
    """gpt-oss would swap a name that contains "flash" for a kernel from the Hub."""
    eager = build("gpt_oss", "eager", num_hidden_layers=1)
    ours = copy.deepcopy(eager)
    if how == "from_pretrained":
        eager.save_pretrained(tmp_path)
        ours = type(eager).from_pretrained(tmp_path, attn_implementation="flashkernels").to(DEVICE)
    elif how == "set_attn_implementation":
        ours.set_attn_implementation("flashkernels")
    else:
        ours.config._attn_implementation = "flashkernels"
    assert_same(ours(TOKENS[:1]).logits, eager(TOKENS[:1]).logits)
    ours.set_attn_implementation("eager")
    ours(TOKENS[:1])
    assert len(calls) == 1


def refused(cause):
    return pytest.raises(ValueError, match=f'{cause}.*Use attn_implementation=.*"eager"')


@pytest.mark.parametrize(
    ("family", "changes", "inputs", "cause"),
    [
        ("llama", {}, {"attention_mask": torch.ones(2, 1, 12, 12, dtype=torch.bool)}, r"ready-made.*\(2, 1, 12, 12\)"),
        ("llama", {}, {"output_attentions": True}, "output_attentions"),
        ("llama", {}, {"head_mask": torch.ones(2)}, "head_mask"),
        ("llama", {}, {"position_bias": torch.ones(1, 2, 12, 12)}, "position_bias"),
        ("llama", {}, {"indices": torch.ones(2, 12, 4)}, "indices"),
        ("llama", {}, {"attention_mask": torch.ones(2, 12, 12)}, r"shape \(2, 12, 12\)"),
        ("bert", {}, {"attention_mask": torch.ones(2, 9)}, "12 queries and 9 keys"),
        ("llama", {"head_dim": 12}, {}, "LlamaAttention.*12"),
        ("t5", {}, {"decoder_input_ids": TOKENS}, "(position_bias|AttentionInterface)"),
        ("modernbert", {}, {}, "(bidirectional window|AttentionInterface)"),
        ("llama4_text", {}, {}, "chunked attention"),
        ("doge", {}, {}, "mask as a tensor"),
        ("xlnet", {}, {}, "XLNetModel"),
    ],
)  # fmt: skip
def test_what_it_cannot_do_is_refused(family, changes, inputs, cause):
    with refused(cause):
        build(family, **changes)(TOKENS, **inputs)


def test_libraries_may_inspect_copy_and_move_a_mask():
    """accelerate calls `to` on each argument of a layer that has it."""
    model, mask = build("llama"), padding("left")[0]
    ours = masking_utils.create_causal_mask(model.config, torch.ones(2, 12, 32), mask, past_key_values=None)  # fmt: skip
    assert not hasattr(ours, "shape")
    assert copy.deepcopy(ours).to("cpu").key_mask.tolist() == mask.bool().tolist()


def test_dropout_is_refused_only_in_training():
    ours, eager = pair("llama", attention_dropout=0.1, num_hidden_layers=1)
    assert_same(ours(TOKENS[:1]).logits, eager(TOKENS[:1]).logits)
    with refused("dropout, which is 0.1"):
        ours.train()(TOKENS)


def even_keys(batch, head, query, key):
    return key % 2 == 0


@pytest.mark.parametrize(
    ("overlay", "cause"),
    [
        ({"or_mask_function": even_keys}, "the mask function even_keys"),
        ({"or_mask_function": masking_utils.sliding_window_overlay(3)}, "see later ones"),
        ({"and_mask_function": masking_utils.sliding_window_bidirectional_overlay(3)}, "bidirectional window"),
        ({"and_mask_function": even_keys}, "the mask function even_keys"),
        ({"and_mask_function": masking_utils.sliding_window_overlay(3)}, "two conditions"),
    ],
)  # fmt: skip
def test_other_mask_patterns_are_refused(overlay, cause):
    arguments = build("mistral").config, torch.ones(2, 12, 32), None
    with refused(cause):
        masking_utils.create_sliding_window_causal_mask(*arguments, past_key_values=None, **overlay)


@pytest.mark.ci
@pytest.mark.skipif(
    not hasattr(masking_utils, "blockwise_overlay"), reason="with this release, both are refused"
)
@torch.no_grad()
def test_gemma_3_takes_text_and_refuses_image_tokens():
    ours, eager = pair("gemma3")
    types = torch.zeros_like(TOKENS)
    assert_same(*(model(TOKENS, token_type_ids=types)[0] for model in (ours, eager)))
    types[1, 3:7] = 1
    with refused("an image's"):
        ours(TOKENS, token_type_ids=types)


def test_a_padding_free_batch_takes_no_padding_and_both_boundaries():
    model, batch = build("llama"), flattened("cu_seq_lens")
    with pytest.raises(ValueError, match="pass no attention_mask"):
        model(**batch, attention_mask=padding("left")[0][1:])
    with pytest.raises(ValueError, match="both cu_seq_lens_q and cu_seq_lens_k"):
        model(**batch | {"cu_seq_lens_k": None})


@pytest.mark.ci
@pytest.mark.parametrize(
    ("family", "batch", "fullgraph"),
    [("llama", "padded", True), ("gpt_oss", "padded", False), ("llama", "packed", False), ("llama", "packed", True)],
)  # fmt: skip
def test_it_compiles(family, batch, fullgraph):
    ours, eager = pair(family)
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=fullgraph)
    if batch == "padded":
        got, expected = real_logits(compiled, "both"), real_logits(eager, "both")
    else:
        got, expected = compiled(**flattened("positions")).logits, each_alone(eager)
    assert_all_same(with_gradients(ours, got), with_gradients(eager, expected))


@pytest.mark.ci
def test_decoding_on_a_static_cache_compiles_to_one_graph_for_every_step():
    ours, eager = pair("llama", num_hidden_layers=1)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    config = transformers.CompileConfig(fullgraph=True, backend=backend, mode=None)
    config._compile_all_devices = True  # otherwise generate() compiles only on a GPU
    assert_same(generated(ours, "static", 4, compile_config=config), generated(eager, "dynamic", 4))
    assert len(graphs) == 1


@pytest.mark.ci
def test_the_pages_example_generates_the_same_text_as_eager(calls, capsys):
    page = (ROOT / "docs/transformers.md").read_text("utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.S)[1].replace('"cuda"', f'"{DEVICE}"')
    # In bf16, "capital" and "city" score within a rounding error of each other after "is the".
    example = example.replace("attn_implementation=", 'dtype="float32", attn_implementation=')
    try:
        exec(example.replace('="flashkernels"', '="eager"'), {})
    except OSError as reason:
        pytest.skip(f"SmolLM2-135M cannot be downloaded: {reason}")
    expected, names = capsys.readouterr().out, {}
    exec(example, names)
    assert capsys.readouterr().out == expected
    assert not names["batch"].attention_mask[1, 0]
    assert len(calls) == 30 * 6  # layers, and new tokens


def test_register_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match='needs transformers. Run: pip install "transformers>='):
        flashkernels.register()


def test_register_refuses_an_old_transformers(monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.53.0")
    with pytest.raises(ImportError, match="transformers 4.53.0. Run: pip install"):
        flashkernels.register()


@pytest.mark.ci
def test_importing_the_kernels_does_not_import_transformers():
    code = "import sys, flashkernels; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
