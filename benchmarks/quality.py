"""KL divergence from the 16-bit model, and size: `--quantize` beside llama.cpp's files of the same model.

Ours runs as it does for users, with 8-bit activations and a 16-bit cache. A GGUF file's weights
are unpacked and run in float32, which if anything flatters it. Llama-family models only.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from modules.engine.backend import TorchBackend
from modules.loaders import hf

from .common import print_row, prose, spec_for

PASSAGE_TOKENS = 512


def take_weights_from(file: Path, model: Any) -> None:
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    head_size = model.config.hidden_size // model.config.num_attention_heads
    for name, parameter in model.named_parameters():
        tensor = stored[str(names.get_name(name, try_suffixes=(".weight",)))]
        weight = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if "q_proj" in name or "k_proj" in name:  # GGUF interleaves the two halves of each head
            weight = weight.view(-1, head_size // 2, 2, weight.shape[1]).transpose(1, 2).reshape(weight.shape)
        parameter.copy_(weight)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("gguf", type=Path, nargs="*")
    parser.add_argument("--text", type=Path, help="default: Python's language reference")
    parser.add_argument("--passages", type=int, default=4)
    parser.add_argument("--bits", type=int, nargs="+", default=[4, 8])
    options = parser.parse_args()

    folder = spec_for(options.model).location
    ids = AutoTokenizer.from_pretrained(folder).encode(
        options.text.read_text() if options.text else prose(), verbose=False
    )
    starts = range(0, len(ids) - PASSAGE_TOKENS, len(ids) // options.passages)
    passages = [ids[start : start + PASSAGE_TOKENS] for start in starts][: options.passages]
    stock = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def stock_logits(passage: list[int]) -> Any:
        return stock(torch.tensor([passage])).logits[0]

    truths = [stock_logits(passage).log_softmax(-1) for passage in passages]

    def report(label: str, file: Path, logits_of: Callable[[list[int]], torch.Tensor]) -> None:
        pairs = zip(truths, map(logits_of, passages), strict=True)
        divergences = [(truth.exp() * (truth - logits.log_softmax(-1))).sum(-1).mean() for truth, logits in pairs]
        print_row(label, f"{file.stat().st_size / 1e6:.1f} MB", f"{sum(divergences) / len(divergences):.4f}")

    print_row("Weights", "File", "KL")
    for bits in options.bits:
        with tempfile.TemporaryDirectory() as cache:
            spec = spec_for(options.model, precision=f"{bits}-bit", cache_folder=Path(cache))
            _, backend = hf.load(spec, lambda progress: None)
            assert isinstance(backend, TorchBackend)
            report(f"--quantize {bits}", next(Path(cache).rglob("*.safetensors")), partial(our_logits, backend))
    for file in options.gguf:
        take_weights_from(file, stock)
        report(file.name, file, stock_logits)


@torch.inference_mode()
def our_logits(backend: TorchBackend, passage: list[int]) -> torch.Tensor:
    backend.reader.prepare([], len(passage))
    return torch.cat(list(backend.reader.read_prompt(passage, every_position=True)))


if __name__ == "__main__":
    main()
