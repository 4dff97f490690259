"""Puts each tensor where the plan says. A block computes there, and only the hidden state travels."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch
from transformers import PreTrainedConfig

from ..contracts.plan import CPU, DISK, Plan, is_gpu
from ..kernels.cpu.jit import can_run_kernels
from ..kernels.cpu.numba_ops import NumbaOps
from ..kernels.gguf_types import Empty
from ..kernels.ops import Ops
from ..kernels.quantized import QuantizedWeight
from ..kernels.torch_ops import TorchOps
from .disk_offload import Disk
from .huge_pages import HugePages


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype  # of its matmuls
    is_gpu: bool

    def take(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.where, self.dtype if tensor.is_floating_point() else None)

    def fastest_ops(self) -> type[Ops]:
        """Triton does not come with torch on Windows, and does not run on Apple's devices."""
        if not self.is_gpu:
            return NumbaOps if can_run_kernels() else TorchOps
        if self.where.type != "cuda" or not find_spec("triton"):
            return TorchOps
        from ..kernels.cuda.triton_ops import TritonOps

        return TritonOps


def device_named(name: str, config: PreTrainedConfig) -> Device:
    if not is_gpu(name):
        return Device(torch.device("cpu"), torch.float32, is_gpu=False)
    # Some models overflow float16, but GPUs before the RTX 30 series have nothing else.
    has_bfloat = name == "mps" or torch.cuda.get_device_capability(name) >= (8, 0)
    needs_range = config.dtype == torch.bfloat16 or config.model_type.startswith(("gemma", "gpt_oss", "glm"))
    return Device(torch.device(name), torch.bfloat16 if has_bfloat and needs_range else torch.float16, is_gpu=True)


class Placement:
    """Without a plan, everything is on the CPU."""

    def __init__(self, config: PreTrainedConfig, plan: Plan | None, disk_folder: Path | None = None) -> None:
        self.disk, self._memory = Disk(disk_folder), HugePages()
        self.plan = plan or Plan(0, (), CPU, {}, {})
        names = (self.plan.outer, *self.plan.blocks, *[CPU] * bool(self.plan.cpu_experts))
        self._devices = {name: device_named(name, config) for name in names}
        self.devices = list(dict.fromkeys(self._devices.values()))
        self.outer = self._devices[self.plan.outer]
        # What a block's number follows, in the names of its tensors.
        self.block_list: str | None = "layers"

    def device_name_of(self, name: str) -> str:
        if not (self.plan.blocks and self.block_list and name.startswith(f"{self.block_list}.")):
            return self.plan.outer
        block = int(name.removeprefix(f"{self.block_list}.").partition(".")[0])
        if block >= len(self.plan.blocks):  # a draft head's
            return self.plan.outer
        return CPU if block < self.plan.cpu_experts and ".experts." in name else self.plan.blocks[block]

    def device_of(self, name: str) -> Device:
        return self._devices[self.device_name_of(name)]

    def put(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """On the CPU a tensor keeps its type."""
        if self.device_name_of(name) == DISK:
            return self.disk.keep(tensor)
        return device.take(tensor) if (device := self.device_of(name)).is_gpu else tensor

    def empty_for(self, layer: str) -> Empty:
        """What is made with it for a layer on the CPU need not be copied when it is put there."""
        return self._memory.empty if self.device_name_of(layer) == CPU else torch.empty

    def put_quantized(self, layer: str, quantized: QuantizedWeight) -> QuantizedWeight:
        if self.device_name_of(layer) == DISK:
            return quantized.map(self.disk.keep)
        device = self.device_of(layer)
        return quantized.map(lambda part: part.to(device.where)) if device.is_gpu else quantized.map(self._memory.keep)
