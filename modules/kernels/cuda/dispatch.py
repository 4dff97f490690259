"""Chooses the quantized matmul for a GPU, by trying the fast one on the user's own."""

import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec

import torch

from .. import reference
from ..quantized import PLAIN, QuantizedWeight, pack

Matmul = Callable[[torch.Tensor, QuantizedWeight], torch.Tensor]

# What 16-bit arithmetic may cost one matmul.
TOLERANCE = 0.02
# Large enough for the kernel to be compiled as it is for real layers.
LAYER_SHAPE = (4096, 2048)


def gpu_matmul(weight: QuantizedWeight, dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    if weight.encoding != PLAIN:  # the Triton kernel knows only a scale and a zero for each group
        return partial(reference.quantized_matmul, weight=weight)
    return partial(_best_matmul(weight.codes.device, dtype, weight.bits), weight=weight)  # type: ignore[call-arg]


def fast_matmul(device: torch.device) -> Matmul | None:
    """Triton does not come with torch on Windows, and does not run on Apple's devices."""
    if device.type != "cuda" or not find_spec("triton"):
        return None
    from .triton_matmul import quantized_matmul

    return quantized_matmul


@cache
def _best_matmul(device: torch.device, dtype: torch.dtype, bits: int) -> Matmul:
    try:
        if (fast := fast_matmul(device)) is None:
            return reference.quantized_matmul
        if (error := disagreement(fast, device, dtype, bits, LAYER_SHAPE)) < TOLERANCE:
            return fast
        cause = f"it is off by {error:.0%}"
    except Exception as failure:  # no C compiler, a GPU that is too old, a driver that is
        cause = repr(failure).partition("\n")[0][:200]
    print(f"The fast {bits}-bit kernel does not work on {device} ({cause}), so a slower one is used.", file=sys.stderr)
    return reference.quantized_matmul


def disagreement(
    matmul: Matmul, device: torch.device, dtype: torch.dtype, bits: int, shape: tuple[int, int] = (608, 80)
) -> float:
    """The largest relative error against the reference on the CPU, for an awkward weight."""
    random, (inputs, outputs, group) = torch.Generator().manual_seed(0), (*shape, 64)
    codes = torch.randint(1 << bits, (inputs, outputs), generator=random, dtype=torch.uint8)
    scales, zeros = torch.rand(2, -(-inputs // group), outputs, generator=random)
    weight = pack(
        codes, scales / (1 << bits), zeros * (1 << bits), torch.randperm(inputs, generator=random) // group, bits
    )
    errors = []
    for rows in (1, 5, 70):
        x = torch.randn(rows, inputs, generator=random).to(dtype)
        expected = reference.quantized_matmul(x.float(), weight)
        actual = matmul(x.to(device), weight.map(lambda part: part.to(device)))
        errors.append((actual.cpu().float() - expected).norm() / expected.norm())
    return float(torch.stack(errors).max())
