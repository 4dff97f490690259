"""Multi-token prediction against transformers' own layers, on random weights."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.modeling_layers import MtpLayer

from modules.catalog.describe import describe
from modules.catalog.footprint import footprint_of
from modules.contracts.errors import BadModel
from modules.contracts.models import NATIVE_GGUF
from modules.contracts.sampling import Sampling
from tests.support import gguf_families
from tests.support.configurations import GEMMA_4, OWN_FAMILIES
from tests.support.draft_heads import KINDS, guesses_of, own_tensors, save_tiny_with_head
from tests.support.gguf_models import save_gguf
from tests.support.torch_models import SMALL, chat, events_of, load, relative_error, save_tiny, spec_of

IDS = [token % 250 for token in chat(4, 75)]


def split_off_head(model):
    """Its last block becomes transformers' multi-token prediction layer."""
    block = model.model.layers.pop(-1)
    head = MtpLayer(model.config, type(block), type(model.model.norm), layer_idx=3)
    head.mtp_block, model.config.num_hidden_layers = block, 3
    return head.eval().requires_grad_(False)


def as_gguf(folder, family):
    arguments = gguf_families.arguments_for(family) | KINDS
    arguments["keys"] |= {f"{family}.nextn_predict_layers": 1}
    tensors = {
        f"blk.3.nextn.{name.replace('post', 'shared_head')}.weight": tensor.numpy() + np.float32("norm" in name)
        for name, tensor in own_tensors(256).items()
    }
    model = save_gguf(folder / "m.gguf", types={"": "F16"}, tensors=tensors, **arguments)
    return model, folder / "m.gguf", NATIVE_GGUF


def assert_it_changes_no_text(with_head, plain):
    steps, step = [], with_head.runner.model.step
    with_head.runner.model.step = lambda spans, stop: steps.append(spans[0].scored) or step(spans, stop)
    with_head.runner.costs.of, with_head._draft.costs.of = lambda tokens: 1, lambda tokens: 0.01
    # At this temperature the noise decides, so even a random head guesses well.
    options = {"sampling": Sampling(temperature=3, ban_eos_token=True), "top_logprobs": 0}
    assert events_of(with_head, IDS, 60, **options)[1:] == events_of(plain, IDS, 60, **options)[1:]
    assert max(steps) > 2 and len(steps) < 55


@pytest.mark.parametrize(
    ("save", "family"),
    [(save_tiny_with_head, "qwen3_5_text"), (save_tiny_with_head, "qwen3_5_moe_text"), (as_gguf, "qwen35")],
)
@torch.inference_mode()
def test_qwens_own_head(tmp_path, save, family):
    model, path, loader = save(tmp_path, family)
    head = split_off_head(model)
    for name, tensor in own_tensors(model.config.hidden_size).items():
        getattr(head, name).weight.copy_(tensor)

    tokens, hidden = [*IDS[1:], 7, 8], model.model(torch.tensor([IDS[:-1]]), use_cache=False).last_hidden_state
    for _ in range(3):
        embedded = model.model.embed_tokens(torch.tensor([tokens[: (length := hidden.shape[1])]]))
        positions, mask = torch.arange(1, length + 1)[None], torch.full((length, length), -torch.inf).triu(1)
        turns = model.model.rotary_emb(embedded, positions.expand(3, 1, -1))
        hidden = torch.cat([hidden, head(embedded, hidden, turns, mask[None, None], positions, None)[:, -1:]], dim=1)

    _, backend = load(path, loader)
    assert relative_error(guesses_of(backend, IDS, [7, 8]), model.lm_head(hidden[0, -3:])) < 3e-3
    found = describe(path)
    assert footprint_of(replace(found, loader=loader or "hf"), "as-saved").has_head
    if family != "qwen3_5_moe_text":
        assert_it_changes_no_text(backend, load(path, loader, speculate=False)[1])


def save_assistant(folder, target, **settings):
    text = SMALL | GEMMA_4 | {"hidden_size": 32, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    text |= {"head_dim": json.loads((target / "config.json").read_text())["head_dim"], "model_type": "gemma4_text"}
    settings = {"backbone_hidden_size": 64, "num_centroids": 20, "centroid_intermediate_top_k": 15} | settings
    assistant = AutoModelForCausalLM.from_config(AutoConfig.for_model("gemma4_assistant", text_config=text, **settings))
    with torch.no_grad():
        for parameter in assistant.parameters():
            parameter += 0.1 * torch.randn(parameter.shape)
    if assistant.masked_embedding:
        assistant.masked_embedding.token_ordering = torch.randperm(320)
    assistant.save_pretrained(folder)
    shutil.copy(target / "tokenizer.json", folder)
    return assistant.eval()


@pytest.mark.parametrize("has_clusters", [False, True])
@torch.inference_mode()
def test_gemmas_assistant(tmp_path, has_clusters):
    target = save_tiny(tmp_path / "gemma", "gemma4_text", torch.float16, **OWN_FAMILIES["gemma4_text"])
    assistant = save_assistant(tmp_path / "assistant", target, use_ordered_embeddings=has_clusters)
    model, ids = AutoModelForCausalLM.from_pretrained(target, dtype=torch.float32), IDS[:20]
    read = model.model(torch.tensor([ids[:-1]]), return_shared_kv_states=True)
    hidden, expected = read.last_hidden_state[:, -1:], []
    for token in (ids[-1], 7, 8):
        both = torch.cat([model.model.embed_tokens(torch.tensor([[token]])), hidden], dim=-1)
        out = assistant(inputs_embeds=both, position_ids=torch.tensor([[19]]), shared_kv_states=read.shared_kv_states)
        hidden = out.last_hidden_state
        expected.append(out.logits[0, 0])

    _, backend = load(target, draft=spec_of(tmp_path / "assistant"))
    actual = guesses_of(backend, ids, [7, 8])
    assert (kept := actual.isfinite()).sum() == 3 * (240 if has_clusters else 320)
    assert relative_error(actual[kept], torch.stack(expected)[kept]) < 0.01  # unscaled scores of 16-bit keys
    assert_it_changes_no_text(backend, load(target, speculate=False)[1])


def test_another_models_assistant_is_refused_unless_it_was_only_found(tmp_path):
    target = save_tiny(tmp_path / "gemma", "gemma4_text", **OWN_FAMILIES["gemma4_text"])
    save_assistant(tmp_path / "assistant", target, backbone_hidden_size=96)
    with pytest.raises(BadModel, match="made for another model"):
        load(target, draft=spec_of(tmp_path / "assistant"))
    assert events_of(load(target, draft=spec_of(tmp_path / "assistant"), is_draft_optional=True)[1], IDS)


def test_an_assistant_on_the_disk_is_used(app, tmp_path):
    settings = OWN_FAMILIES["gemma4_text"] | {"intermediate_size": 512}
    save_assistant(tmp_path / "models" / "helper", save_tiny(tmp_path / "models" / "gemma", "gemma4_text", **settings))
    assert app.models.switch_to("gemma").spec.draft.name == "helper"
