"""Puts each block where the plan says. It computes there, and only the hidden state travels."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from ...contracts.errors import BadModel
from ...contracts.plan import CPU, DISK, NOT_TEXT, Plan, is_gpu, is_split
from ...kernels.cpu.quantized_matmul import cpu_matmul
from ...kernels.cuda.dispatch import gpu_matmul
from ...kernels.quantized import QuantizedWeight
from ..internals import follow_bnb_int8, move_own_tensors, tree_map_only
from .cpu_float32 import prepare_for_cpu
from .disk_offload import Disk
from .huge_pages import HugePages
from .layers import KernelLinear, Matmul


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype  # of the computation

    @property
    def is_gpu(self) -> bool:
        return self.dtype != torch.float32

    def take(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.where, self.dtype if tensor.is_floating_point() else None)

    def matmul_for(self, weight: QuantizedWeight) -> Matmul:
        return gpu_matmul(weight, self.dtype) if self.is_gpu else cpu_matmul(weight)


def device_named(name: str, config: PreTrainedConfig) -> Device:
    if not is_gpu(name):
        return Device(torch.device("cpu"), torch.float32)
    # Some models overflow float16, but GPUs before the RTX 30 series have nothing else.
    has_bfloat = name == "mps" or torch.cuda.get_device_capability(name) >= (8, 0)
    return Device(
        torch.device(name), torch.bfloat16 if has_bfloat and config.dtype == torch.bfloat16 else torch.float16
    )


class Placement:
    """Parts are named as in the model. Without a plan, everything is on the CPU."""

    def __init__(self, model: PreTrainedModel, plan: Plan | None, disk_folder: Path | None = None) -> None:
        self._model, self._disk, self._memory = model, Disk(disk_folder), HugePages()
        self._outer = plan.outer if plan else CPU
        self._block_devices = plan.blocks if plan else ()
        self._devices = {name: device_named(name, model.config) for name in (self._outer, *self._block_devices)}
        if self.outer.where.type == "cuda":
            torch.cuda.set_device(self.outer.where)  # graphs are recorded on the current GPU
        self.is_split = is_split(self._block_devices)

        lists = (
            name
            for name, module in model.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == len(self._block_devices)
        )
        self._list_name = next((name for name in lists if not NOT_TEXT.search(name)), None)
        if self.is_split and self._list_name is None:
            raise BadModel(
                f"A {model.config.model_type} model cannot be split between devices; "
                "start with --cpu, or use a smaller one."
            )

    @property
    def outer(self) -> Device:
        return self._devices[self._outer]

    @property
    def blocks(self) -> list[tuple[nn.Module, str]]:
        modules = self._model.get_submodule(self._list_name).children() if self._list_name else ()
        return list(zip(modules, self._block_devices, strict=False))

    def device_of(self, name: str) -> Device:
        return self._devices[self.device_name_of(name)]

    def put(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """On the CPU a tensor keeps its type, until `prepare_for_cpu` decides on it."""
        device_name = self.device_name_of(name)
        if device_name == DISK:
            return self._disk.keep(tensor)
        return self._devices[device_name].take(tensor) if self._devices[device_name].is_gpu else tensor

    def put_quantized(self, layer: str, quantized: QuantizedWeight) -> QuantizedWeight:
        if self.device_name_of(layer) == DISK:
            return quantized.map(self._disk.keep)
        device = self.device_of(layer)
        return quantized.map(lambda part: part.to(device.where)) if device.is_gpu else quantized.map(self._memory.keep)

    def put_parameter(self, name: str, tensor: Any) -> None:
        """In place. bitsandbytes may keep 4-bit codes in a tensor of floats."""
        device = self.device_of(name)
        if not (device.is_gpu and hasattr(tensor, "quant_state")):
            tensor.data = self.put(name, tensor.data)
        follow_bnb_int8(tensor, device.where)

    def finish(self) -> None:
        """Move whatever is not on its device yet, and connect the devices."""
        for name, module in self._model.named_modules():
            if (device := self.device_of(name)).is_gpu:
                move_own_tensors(module, device.where)
            if self.is_split:
                for tensor in (*module.parameters(recurse=False), *_bias_of(module)):
                    self.put_parameter(name, tensor)
        prepare_for_cpu(self._model, lambda name: not self.device_of(name).is_gpu)
        if not self.is_split:
            return
        for block, device_name in self.blocks:
            # Masks and positions are made on the outer device, so every other block fetches them.
            block.register_forward_pre_hook(partial(_arrive, self._devices[device_name]), with_kwargs=True)
            if device_name == DISK:
                block.register_forward_hook(lambda *_: self._disk.let_go())
        last, _ = self.blocks[-1]
        last.register_forward_hook(lambda _block, _inputs, output: tree_map_only(torch.Tensor, self.outer.take, output))

    def device_name_of(self, name: str) -> str:
        if self._list_name and name.startswith(f"{self._list_name}."):
            return self._block_devices[int(name.removeprefix(f"{self._list_name}.").partition(".")[0])]
        return self._outer


def _bias_of(module: nn.Module) -> list[torch.Tensor]:
    return [module.bias] if isinstance(module, KernelLinear) and module.bias is not None else []


def _arrive(device: Device, _block: nn.Module, arguments: Any, keywords: Any) -> Any:
    return tree_map_only(torch.Tensor, device.take, (arguments, keywords))
