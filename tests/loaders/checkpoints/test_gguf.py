"""GGUF files on our engine, against transformers on the weights that the gguf package reads from them."""

import copy
import threading

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from modules.catalog.describe import describe
from modules.catalog.gguf_engine import why_unsupported
from modules.contracts.gguf.families import FAMILIES
from modules.contracts.gguf.tensors import FLOAT_TYPES, QUANTIZED_TYPES
from modules.contracts.models import NATIVE_GGUF, Adapter, Rope
from modules.engine.cache.checkpoints import OPENING_TOKENS
from modules.loaders.servers.gguf import GgufModel
from tests.engine.model.test_families import LLAMA_3_ROPE, OWN_ROPE
from tests.loaders.checkpoints.test_gptq import TOLERANCES
from tests.support.gguf_families import CONFIGURATIONS, arguments_for
from tests.support.gguf_models import save_gguf
from tests.support.kernels import use_exact_kernels
from tests.support.torch_models import events_of, load, logits_of, relative_error, resumed, spec_of, text_of

IDS = torch.randint(257, (150,), generator=torch.Generator().manual_seed(1)).tolist()
EXACT = TOLERANCES["reference"]
F16 = {"": "F16"}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
# Under each, config.json's settings and the header's keys.
ROPES = {
    "llama3": (LLAMA_3_ROPE, {}),
    "linear": ({"rope_type": "linear", "factor": 4.0}, {"scaling.type": "linear", "scaling.factor": 4.0}),
    "old linear": ({"rope_type": "linear", "factor": 4.0}, {"scale_linear": 4.0}),
    "yarn": (YARN, {"scaling.type": "yarn", "scaling.factor": 4.0, "scaling.original_context_length": 256}),
    "none": ({}, {"scaling.type": "none", "scaling.factor": 4.0}),
}


@pytest.fixture(params=TOLERANCES)
def tolerance(request, monkeypatch):
    if request.param == "reference":
        use_exact_kernels(monkeypatch)
    return TOLERANCES[request.param]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.gguf"


def loaded(file, **options):
    assert why_unsupported(describe(file).gguf) is None
    return load(file, NATIVE_GGUF, **options)[1]


def expected_of(model, ids):
    return model(torch.tensor([ids])).logits[0]


@torch.inference_mode()
def assert_matches(backend, model, tolerance):
    """Through prefill, decode and rewind."""
    logits, expected = logits_of(backend, IDS[:100], decoded=10), expected_of(model, IDS[:100])
    assert relative_error(logits[:90], expected[:90]) < tolerance
    assert relative_error(logits[90:], expected[90:]) < tolerance
    backend.prefill(IDS[:90], threading.Event())
    kept, rewound = resumed(backend, edited := IDS[:85] + IDS[100:], 85)
    assert kept == (90 - OPENING_TOKENS if backend.runner.blocks.is_recurrent else 85)
    assert relative_error(rewound, expected_of(model, edited)[kept:]) < tolerance


def save_with_rope(file, name):
    parameters, keys = ROPES[name]
    options = {"rope_parameters": OWN_ROPE | parameters, "keys": {f"llama.rope.{key}": keys[key] for key in keys}}
    model = save_gguf(file, types=F16, **options)
    if name == "llama3":
        factors = 1e6 ** -(np.arange(32) / 32) / model.model.rotary_emb.inv_freq.numpy()
        save_gguf(file, types=F16, tensors={"rope_freqs.weight": factors.astype(np.float32)}, **options)
    return model


def assert_llama_cpp_agrees(file, model):
    """So the tests' files mean to llama.cpp what they mean to us."""
    theirs = GgufModel(spec_of(file, metadata=describe(file).metadata, threads=1, reserve_tokens=200))
    try:
        # It reports no probabilities for a token that is only a part of a character.
        token = events_of(theirs, IDS, 1, top_logprobs=10, logit_bias={theirs.encode("a")[-1]: 100})[1]
    finally:
        theirs._server.stop()
    best = [logprob for _, logprob in token.alternatives]
    assert best == pytest.approx(expected_of(model, IDS)[-1].log_softmax(0).topk(10).values.tolist(), abs=0.02)


def test_every_family_has_a_configuration_here():
    assert {name.partition("/")[0] for name in CONFIGURATIONS} == FAMILIES.keys()


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_each_family_with_mixed_types(name, tolerance, file):
    # With activations rounded to 8 bits, a close choice between experts may go either way.
    model = save_gguf(file, **arguments_for(name, uses_every_expert=tolerance != EXACT))
    assert_matches(loaded(file), model, tolerance)


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_each_family_in_16_bits_and_on_llama_cpp(name, file):
    # llama.cpp rounds activations to 16 bits, so there too a close choice between experts may go either way.
    model = save_gguf(file, types=F16, **arguments_for(name, uses_every_expert=True))
    assert_matches(loaded(file), model, EXACT)
    if name == "gpt-oss":  # llama.cpp rounds the ends of YaRN's ramp, which this family does not
        rope = model.config.rope_parameters | {"truncate": True}
        model = save_gguf(
            file.with_name("other.gguf"), types=F16, **arguments_for(name, True) | {"rope_parameters": rope}
        )
    if name != "qwen35/merged":  # the llama.cpp that we ship does not know these names
        assert_llama_cpp_agrees(file, model)


@pytest.mark.parametrize("kind", sorted(FLOAT_TYPES | QUANTIZED_TYPES))
def test_each_type(kind, tolerance, file):
    model = save_gguf(file, types={"": kind})
    assert_matches(loaded(file), model, tolerance)


@pytest.mark.parametrize("name", ROPES)
def test_rope_scaling(name, file):
    model = save_with_rope(file, name)
    assert_matches(loaded(file), model, EXACT)
    assert_llama_cpp_agrees(file, model)


def test_the_users_rope_settings_apply(file, tmp_path):
    save_gguf(file, types=F16)
    wanted = {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}
    backend = loaded(file, rope=Rope(freq_base=500, compression=2))
    assert_matches(backend, save_gguf(tmp_path / "other.gguf", types=F16, rope_parameters=wanted), EXACT)
    assert backend.info.context_tokens == 2048


def test_shards(file):
    model = save_gguf(file, types=F16, shard=8)
    assert_matches(loaded(file.with_name("m-00002-of-00003.gguf")), model, EXACT)


def test_a_tied_embedding_is_held_once_and_no_weight_grows(file):
    save_gguf(file, tie_word_embeddings=True)
    stacks, stored = loaded(file).runner.model.weights.stacks, describe(file).gguf.tensors
    assert stacks["embed_tokens"][0].codes.data_ptr() == stacks["lm_head"][0].codes.data_ptr()
    held = sum(weight.nbytes for name, stack in stacks.items() if name.startswith("layers.") for weight in stack)
    assert held == sum(tensor.nbytes for name, tensor in stored.items() if "blk" in name and len(tensor.shape) == 2)


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("llama", ["q_proj", "k_proj", "down_proj"]),
        ("qwen35", ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]),
    ],
)
def test_a_lora_applies_and_goes(name, targets, file, tmp_path, tolerance):
    model, backend = save_gguf(file, **arguments_for(name)), loaded(file)
    torch.manual_seed(0)
    config = LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    adapted = get_peft_model(copy.deepcopy(model), config).eval()
    adapted.save_pretrained(tmp_path / "pirate")
    before = logits_of(backend, IDS)

    backend.set_adapters([Adapter("pirate", tmp_path / "pirate")])
    assert_matches(backend, adapted, tolerance)
    assert relative_error(logits_of(backend, IDS), before) > 0.2
    backend.set_adapters([])
    assert logits_of(backend, IDS).equal(before)


def test_a_draft_model_changes_no_text(file, tmp_path):
    save_gguf(file)
    save_gguf(draft := tmp_path / "draft.gguf", num_hidden_layers=1)
    drafting = loaded(file, draft=spec_of(draft, NATIVE_GGUF))
    assert drafting._draft is not None
    assert text_of(events_of(drafting, IDS, 30)) == text_of(events_of(loaded(file, speculate=False), IDS, 30)) != ""
