"""Our cache, attention and layers against transformers' own, on tiny random models."""

import threading

import pytest
import torch
from transformers import AutoModelForCausalLM

from modules.contracts.generation import Request
from modules.contracts.models import Rope
from modules.engine.decoder.decoder import Decoder
from tests.support.configurations import GROUPED, OWN_FAMILIES, SLIDING
from tests.support.torch_models import (
    events_of,
    load,
    logits_of,
    relative_error,
    resumed,
    save_tiny,
    text_of,
    transformers_logits,
)

FAMILIES = OWN_FAMILIES | {
    "gpt2": {},
    "gpt_neox": {},
    "opt": {"ffn_dim": 128, "word_embed_proj_dim": 64},
    "gptj": {"rotary_dim": 8},
    "bloom": {},
    "qwen3_next": GROUPED
    | {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
    },
    "mamba": {"state_size": 4},
    "falcon_mamba": {"state_size": 4},
    "recurrent_gemma": GROUPED | {"num_hidden_layers": 3, "attention_window_size": 24},
    "rwkv": {"attention_hidden_size": 64, "context_length": 1024},
}
# What keeping keys and values in 16 bits costs.
TOLERANCE = 2e-3
IDS = torch.randint(2, 320, (150,), generator=torch.Generator().manual_seed(1)).tolist()


@torch.inference_mode()
def clearly_routed(folder, ids):
    """Leaves out the rows where Gemma 4's last router all but ties, so that rounding picks the expert."""
    model, logits = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), []
    model.model.layers[-1].router.proj.register_forward_hook(lambda _layer, _inputs, out: logits.append(out))
    model(torch.tensor([ids]))
    *_, chosen, passed_over = logits[0].view(len(ids), -1).topk(model.config.top_k_experts + 1).values.T
    is_clear = chosen - passed_over > 2e-4
    assert is_clear.sum() >= len(ids) - 1
    return is_clear


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=["32-bit", "16-bit"])
@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_logits_match_transformers_through_prefill_decode_and_rewind(family, dtype, tmp_path):
    folder = save_tiny(tmp_path, family, dtype, **FAMILIES[family])
    _, backend = load(folder)
    runner, expected = backend.runner, transformers_logits(folder, IDS[:100])
    assert isinstance(runner.model, Decoder) == (family in OWN_FAMILIES)
    runner.model.chunk_tokens = 45

    rows = clearly_routed(folder, IDS[:90]) if family == "gemma4_text/experts" else slice(None)
    logits = logits_of(backend, IDS[:100], decoded=10)
    assert relative_error(logits[:90][rows], expected[:90][rows]) < TOLERANCE
    assert relative_error(logits[90:], expected[90:]) < TOLERANCE

    events_of(backend, IDS[:90], max_new_tokens=1)
    for shared, least_kept in ((85, 70 * runner.model.has_cache), (30, 0)):
        edited = IDS[:shared] + IDS[100:]
        started, first, *_ = events_of(backend, edited, 1, top_logprobs=runner.vocabulary_size)
        assert least_kept <= started.cached_tokens <= shared
        actual = torch.tensor([logprob for _, logprob in first.alternatives])
        wanted = transformers_logits(folder, edited)[-1].sort(descending=True).values
        assert relative_error(actual - actual.mean(), wanted - wanted.mean()) < TOLERANCE


def test_a_turn_prefills_only_its_new_tokens_into_the_same_storage(tmp_path):
    _, backend = load(save_tiny(tmp_path, "mistral", **SLIDING))
    pools = backend.runner.model.storage.pools
    address = pools[0].keys.data_ptr()

    events_of(backend, IDS[:60], max_new_tokens=1)
    assert events_of(backend, IDS[:120])[0].cached_tokens == 60
    assert events_of(backend, IDS[:120])[0].cached_tokens == 119
    assert pools[0].keys.data_ptr() == address


def test_a_limit_raised_after_loading_keeps_the_cache(tmp_path):
    folder = save_tiny(tmp_path, "llama", **GROUPED)
    _, backend = load(folder, reserve_tokens=64)
    events_of(backend, IDS[:50], max_new_tokens=1)
    events = events_of(backend, IDS)
    assert events[0].cached_tokens == 50
    assert text_of(events) == text_of(events_of(load(folder)[1], IDS))


def test_the_cache_follows_the_limit_down_and_grows_only_as_a_reply_does(tmp_path):
    _, backend = load(save_tiny(tmp_path, "llama", **GROUPED), reserve_tokens=960)
    pools = backend.runner.model.storage.pools
    before = pools[0].keys.untyped_storage().nbytes()
    first = text_of(events_of(backend, IDS[:50]))

    assert text_of(events_of(backend, IDS[:50], reserve_tokens=96)) == first
    assert pools[0].keys.untyped_storage().nbytes() == before // 10
    events = backend.generate(Request(IDS[:50], 900, reserve_tokens=96), threading.Event())
    assert next(events).cached_tokens == 49
    next(events)
    assert pools[0].keys.untyped_storage().nbytes() == before // 10


def test_long_rope_gives_a_cold_starts_logits_on_either_side_of_its_switch(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    folder = save_tiny(tmp_path, "phi3", original_max_position_embeddings=64, rope_parameters=rope)
    _, backend = load(folder)
    for length in (40, 150, 40):
        _, last = resumed(backend, IDS[:length], length - 1)
        assert relative_error(last[-1], transformers_logits(folder, IDS[:length])[-1]) < TOLERANCE


OWN_ROPE = {"rope_type": "default", "rope_theta": 1e6}
LLAMA_3_ROPE = OWN_ROPE | {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.mark.parametrize(
    ("saved", "override", "in_effect", "context_tokens"),
    [
        (OWN_ROPE, Rope(), OWN_ROPE, 1024),
        (LLAMA_3_ROPE, Rope(), LLAMA_3_ROPE, 1024),
        (OWN_ROPE, Rope(freq_base=500), OWN_ROPE | {"rope_theta": 500.0}, 1024),
        (OWN_ROPE, Rope(alpha=8), OWN_ROPE | {"rope_theta": 1e6 * 8 ** (16 / 14)}, 8192),
        (OWN_ROPE, Rope(compression=2), OWN_ROPE | {"rope_type": "linear", "factor": 2.0}, 2048),
    ],
)
def test_rope_is_the_models_own_unless_overridden(saved, override, in_effect, context_tokens, tmp_path):
    _, backend = load(save_tiny(tmp_path / "saved", "llama", rope_parameters=dict(saved)), rope=override)
    expected = transformers_logits(save_tiny(tmp_path / "expected", "llama", rope_parameters=dict(in_effect)), IDS)
    assert relative_error(logits_of(backend, IDS), expected) < TOLERANCE
    assert backend.info.context_tokens == context_tokens
