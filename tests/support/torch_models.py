"""Tiny models on disk, and the loaders run in this process so that tests can see logits."""

import copy
import json
import random
import shutil
import threading
from unittest.mock import patch

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from modules.catalog.describe import describe
from modules.contracts.generation import Request, Token
from modules.contracts.models import ModelSpec
from modules.contracts.plan import MemoryOptions
from modules.contracts.sampling import Sampling
from modules.loaders.registry import find_loader
from tests.support.files import GPTQ_SAMPLES

SMALL = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "initializer_range": 0.08,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
GREEDY = Sampling(temperature=0)


def chat(seed, tokens):
    return random.Random(seed).choices(range(2, 320), k=tokens)


def save_tiny(folder, family, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family.partition("/")[0], **SMALL | copy.deepcopy(settings))
    model = AutoModelForCausalLM.from_config(config)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 or name.endswith("bias"):  # left at 0 or 1, they would hide being ignored
            tensor += (0.2 * torch.randn(tensor.shape)).to(tensor.dtype)
    model.to(dtype).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(GPTQ_SAMPLES / "4bit-128g" / name, folder / name)
    return folder


def transformers_logits(folder, ids):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0]


def spec_of(path, loader=None, reserve_tokens=2048, cache_bits=16, **options):
    found, memory_options = describe(path), MemoryOptions(reserve_tokens, cache_bits=cache_bits)
    return ModelSpec(
        path.name, loader or found.loader, str(found.folder), found.weights, memory_options=memory_options, **options
    )


def load(path, *arguments, **options):
    """Returns the tokenizer and the backend."""
    spec = spec_of(path, *arguments, **options)
    # A process for each new kernel would spend longer importing torch than compiling.
    with patch("modules.loaders.checkpoints.loading.precompile"):
        return find_loader(spec.loader)(spec, lambda progress: None)


@torch.inference_mode()
def resumed(backend, ids, reusable, decoded=0):
    """How many tokens were cached, of at most `reusable`, and the logits of the others. The last few are decoded."""
    runner = backend.runner
    runner.choose_rope_for(len(ids))
    table = runner.blocks.open(ids[:reusable], len(ids))
    kept, prompt = len(table.ids), ids[: len(ids) - decoded]
    logits = [*runner.prefill(table, prompt, every_position=True)]
    logits += [runner.extend(table, [token]) for token in ids[len(prompt) :]]
    runner.blocks.close(table)
    return kept, torch.cat(logits)


def logits_of(backend, ids, decoded=0):
    return resumed(backend, ids, 0, decoded)[1]


def events_of(backend, ids, max_new_tokens=12, sampling=GREEDY, **options):
    return list(backend.generate(Request(ids, max_new_tokens, sampling, **options), threading.Event()))


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Token))


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def copy_sample(name, folder, change_tensors=None, **config_changes):
    """A GPTQ sample that a test may alter. A config value of None removes the key."""
    shutil.copytree(GPTQ_SAMPLES / name, folder, ignore=shutil.ignore_patterns("reference.*"))
    if change_tensors:
        tensors = change_tensors(load_file(folder / "model.safetensors", backend="pread"))
        save_file({key: value.contiguous().clone() for key, value in tensors.items()}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | config_changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not None}))
    return folder


def reference_of(name):
    reference = load_file(GPTQ_SAMPLES / name / "reference.safetensors")
    return reference["input_ids"][0].tolist(), reference["logits"][0].float()
