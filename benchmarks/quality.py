"""KL divergence from the 16-bit model, and size: `--quantize` beside llama.cpp's files of the same model.

Ours runs as it does for users, with 8-bit activations and a 16-bit cache. A GGUF file's weights
are dequantized and run in float32, which if anything flatters it. Llama-family models only.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from modules.catalog.describe import describe
from modules.catalog.footprint import footprint_of
from modules.engine.backend import TorchBackend
from modules.loaders.registry import find_loader

from .common import print_row, prose, spec_for
from .files import take_weights_from

PASSAGE_TOKENS = 512


@torch.no_grad()
def compare(
    model: str,
    gguf_files: Sequence[Path],
    precisions: Sequence[str],
    cache_folder: Path,
    text: str | None = None,
    count: int = 3,
) -> None:
    folder = spec_for(model).location
    ids = AutoTokenizer.from_pretrained(folder).encode(text or prose(), verbose=False)
    starts = range(0, len(ids) - PASSAGE_TOKENS, len(ids) // count)
    passages = [ids[start : start + PASSAGE_TOKENS] for start in starts][:count]
    original = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def transformers_logits(passage: list[int]) -> Any:
        return original(torch.tensor([passage])).logits[0]

    truths = [transformers_logits(passage).log_softmax(-1) for passage in passages]

    def report(label: str, size: int, logits_of: Callable[[list[int]], torch.Tensor]) -> None:
        pairs = zip(truths, map(logits_of, passages), strict=True)
        divergences = [(truth.exp() * (truth - logits.log_softmax(-1))).sum(-1).mean() for truth, logits in pairs]
        print_row(label, f"{size / 1e6:.0f} MB", f"{sum(divergences) / len(divergences):.4f}")

    print_row("Weights", "Size", "KL")
    print_row(*["---"] * 3)
    for precision in precisions:
        spec = spec_for(model, precision=precision, cache_folder=cache_folder)
        sizes = footprint_of(describe(Path(folder)), spec.precision)
        _, backend = find_loader(sizes.loader)(replace(spec, loader=sizes.loader), lambda progress: None)
        assert isinstance(backend, TorchBackend)
        report(precision, sizes.weight_bytes, partial(_our_logits, backend))
    for file in gguf_files:
        take_weights_from(file, original)
        report(file.name, file.stat().st_size, transformers_logits)


@torch.inference_mode()
def _our_logits(backend: TorchBackend, passage: list[int]) -> torch.Tensor:
    backend.runner.blocks.clear()
    table = backend.runner.blocks.open([], len(passage))
    return torch.cat(list(backend.runner.prefill(table, passage, every_position=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("gguf", type=Path, nargs="*")
    parser.add_argument("--text", type=Path, help="default: Python's language reference")
    parser.add_argument("--passages", type=int, default=3)
    parser.add_argument("--precisions", nargs="+", default=["4-bit", "8-bit"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        text = options.text and options.text.read_text(encoding="utf-8")
        compare(options.model, options.gguf, options.precisions, Path(cache), text, options.passages)


if __name__ == "__main__":
    main()
