"""A tiny Qwen3.5 whose last block is its multi-token prediction block."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from modules.engine.speculative.drafter import Target
from tests.support.configurations import OWN_FAMILIES
from tests.support.torch_models import save_tiny

KINDS = {"num_hidden_layers": 4, "layer_types": ["linear_attention", "full_attention"] * 2}
OWN_TENSORS = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "post_norm": "norm", "eh_proj": "fc"}


def own_tensors(hidden):
    torch.manual_seed(1)
    return {name: torch.randn((hidden, 2 * hidden) if name == "eh_proj" else hidden) * 0.1 for name in OWN_TENSORS}


def save_tiny_with_head(folder, family):
    save_tiny(folder, family, **OWN_FAMILIES[family] | KINDS)
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    tensors = load_file(folder / "model.safetensors", backend="pread")
    tensors = {
        "mtp.layers.0." + name.partition("layers.3.")[2] if "layers.3." in name else name: tensor
        for name, tensor in tensors.items()
    }
    tensors |= {f"mtp.{OWN_TENSORS[name]}.weight": tensor for name, tensor in own_tensors(64).items()}
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"num_hidden_layers": 3, "layer_types": KINDS["layer_types"][:3]}
    (folder / "config.json").write_text(json.dumps(config))
    return model, folder, None


def guesses_of(backend, ids, later):
    """The head's logits after `ids`, and after each of `later`, with the prompt read in three steps."""
    runner = backend.runner
    table = runner.blocks.open([], len(ids))
    for chunk in (ids[:1], ids[1:12], ids[12:-1]):
        runner.extend(table, chunk)
    guessed, logits = [], []
    steps = backend._draft._logits(Target(ids, table, runner.model.hidden[-1], lambda: False), guessed)
    for token in [*later, None]:
        logits.append(next(steps))
        guessed.append(token)
    runner.blocks.close(table)
    return torch.stack(logits)
