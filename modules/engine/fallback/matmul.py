"""Chooses a quantized layer's matmul. On a GPU, the fast one is first tried on the user's own."""

import sys
from functools import cached_property

import torch

from ...kernels import reference
from ...kernels.cpu.linear import CpuMatmul
from ...kernels.projection import Projection, format_of
from ...kernels.quantized import QuantizedWeight
from ...kernels.torch_ops import TorchOps
from ..placement import Device
from .layers import Matmul

# What 16-bit arithmetic may cost one matmul.
TOLERANCE = 0.02
TRIED_ROWS = (1, 5, 70)


class Matmuls:
    """For one model."""

    def __init__(self) -> None:
        self._is_trusted: dict[object, bool] = {}

    def for_weight(self, weight: QuantizedWeight, device: Device) -> Matmul:
        return _GpuMatmul(weight, device, self._is_trusted) if device.is_gpu else CpuMatmul(weight)


class _GpuMatmul:
    """Nothing is prepared before its first use, which never comes if our own decoder takes the weight."""

    def __init__(self, weight: QuantizedWeight, device: Device, is_trusted: dict[object, bool]) -> None:
        self._weight, self._device, self._is_trusted = weight, device, is_trusted

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if (kind := (self._device, format_of(self._weight))) not in self._is_trusted:
            self._is_trusted[kind] = self._device.fastest_ops() is not TorchOps and self._agrees()
        return self._fast(x) if self._is_trusted[kind] else reference.quantized_matmul(x, self._weight)

    @cached_property
    def _projection(self) -> Projection:
        return Projection([[self._weight]])

    def _fast(self, x: torch.Tensor) -> torch.Tensor:
        from ...kernels.cuda.linear import multiply

        return multiply(x, self._projection)

    def _agrees(self) -> bool:
        x = self._device.take(
            torch.randn(max(TRIED_ROWS), self._weight.inputs, generator=torch.Generator().manual_seed(0))
        )
        expected = reference.quantized_matmul(x.float(), self._weight)
        try:
            errors = [(self._fast(x[:rows]) - expected[:rows]).norm() / expected[:rows].norm() for rows in TRIED_ROWS]
            if (error := float(torch.stack(errors).max())) < TOLERANCE:
                return True
            cause = f"it is off by {error:.0%}"
        except Exception as failure:  # no C compiler, a GPU that is too old, a driver that is
            cause = repr(failure).partition("\n")[0][:200]
        print(
            f"The fast {self._weight.bits}-bit kernel does not work on this GPU ({cause}), so a slower one is used.",
            file=sys.stderr,
        )
        return False
