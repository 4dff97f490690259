"""The CPU's quantized matmul for each GGUF type, beside `--quantize 4`: python -m benchmarks.kernels [TYPE ...]"""

import argparse
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from modules.engine.huge_pages import HugePages
from modules.kernels.batch import Batch, Span
from modules.kernels.cpu.jit import match_torch_threads
from modules.kernels.cpu.numba_ops import NumbaOps
from modules.kernels.cpu.quantize import GROUP
from modules.kernels.gguf_types import GGUF_TYPES, from_gguf
from modules.kernels.program import Program, Replay, Scratch
from modules.kernels.projection import Projection
from modules.kernels.quantized import QuantizedWeight, pack

from .bandwidth import read_bandwidth
from .common import print_row, seconds_for

BASELINE = "--quantize 4"
INPUTS, OUTPUTS, PREFILL_ROWS = 2048, 1024, 256
# Decode reads this many weights in turn, so that they come from memory and not from a cache.
DECODE_COPIES = 64


def random_weight(kind: str) -> QuantizedWeight:
    if kind == BASELINE:
        scales, codes = torch.ones(INPUTS // GROUP, OUTPUTS), torch.randint(16, (INPUTS, OUTPUTS), dtype=torch.uint8)
        return pack(codes, scales, scales, torch.arange(INPUTS) // GROUP, 4)
    source = GGUF_TYPES[kind]
    shape = (OUTPUTS, INPUTS // len(source.codes) * source.block_bytes)
    # Bytes in this range make ordinary scales in every type.
    return from_gguf(np.random.default_rng(0).integers(32, 120, shape, np.uint8), kind, INPUTS)


def recorded(x: torch.Tensor, weights: Sequence[QuantizedWeight]) -> Replay:
    """The matmul as the decoder replays it, with the weights side by side."""
    batch, projection = Batch(len(x), 1, len(x), x.device), Projection([[weight] for weight in weights])
    batch.fill([Span([0] * len(x), 0, np.zeros((2, 0), np.int32))])
    ops = NumbaOps(batch, Program(), Scratch(x.device), x.dtype)
    ops.matmul(x, projection, ops.empty(projection.width))
    return ops.program.compile()


def best_seconds(actions: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """They take turns, so that other programs disturb them alike."""
    times = np.array([[seconds_for(action) for action in actions.values()] for _ in range(rounds)])
    return dict(zip(actions, times.min(axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=list(GGUF_TYPES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    match_torch_threads()

    weights = {kind: random_weight(kind) for kind in (BASELINE, *options.types)}
    memory, x = HugePages(), torch.randn(PREFILL_ROWS, INPUTS)
    copies = {kind: [weight.map(memory.keep) for _ in range(DECODE_COPIES)] for kind, weight in weights.items()}
    decodes = {kind: recorded(x[:1], own) for kind, own in copies.items()}
    prefills = {kind: recorded(x, own[:1]) for kind, own in copies.items()}
    decode, prefill = best_seconds(decodes, options.rounds), best_seconds(prefills, options.rounds)
    bandwidth = read_bandwidth(torch.device("cpu"))

    print_row("Type", "Bits a weight", "Decode, GB/s", "Of a plain read", f"Prefill, times {BASELINE}")
    print_row(*["---"] * 5)
    for kind, weight in weights.items():
        bits, speed = 8 * weight.nbytes / (INPUTS * OUTPUTS), DECODE_COPIES * weight.nbytes / decode[kind]
        ratios = (speed / bandwidth, prefill[BASELINE] / prefill[kind])
        print_row(kind, f"{bits:.2f}", f"{speed / 1e9:.1f}", *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
