"""Moves a transformers model's modules to their devices, and connects those."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from ...contracts.errors import BadModel
from ...contracts.plan import DISK, NOT_TEXT, Plan
from ..internals import follow_bnb_int8, move_own_tensors, tree_map_only
from ..placement import Device, Placement
from .cpu_float32 import prepare_for_cpu
from .layers import KernelLinear


class ModulePlacement(Placement):
    """Parts are named as in the model."""

    def __init__(self, model: PreTrainedModel, plan: Plan | None, disk_folder: Path | None = None) -> None:
        super().__init__(model.config, plan, disk_folder)
        self._model = model
        lists = (
            name
            for name, module in model.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == len(self.plan.blocks)
        )
        self.block_list = next((name for name in lists if not NOT_TEXT.search(name)), None)
        if self.plan.is_split and self.block_list is None:
            raise BadModel(
                f"A {model.config.model_type} model cannot be split between devices; "
                "start with --cpu, or use a smaller one."
            )

    @property
    def blocks(self) -> list[tuple[nn.Module, str]]:
        modules = self._model.get_submodule(self.block_list).children() if self.block_list else ()
        return list(zip(modules, self.plan.blocks, strict=False))

    def without_modules(self) -> Placement:
        """For our own decoder, which lets go of the model."""
        placement = Placement(self._model.config, self.plan)
        placement.disk = self.disk
        return placement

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
            if self.plan.is_split:
                for tensor in (*module.parameters(recurse=False), *_bias_of(module)):
                    self.put_parameter(name, tensor)
        prepare_for_cpu(self._model, lambda name: not self.device_of(name).is_gpu)
        if not self.plan.is_split:
            return
        for block, device_name in self.blocks:
            # Masks and positions are made on the outer device, so every other block fetches them.
            block.register_forward_pre_hook(partial(_arrive, self._devices[device_name]), with_kwargs=True)
            if device_name == DISK:
                block.register_forward_hook(lambda *_: self.disk.let_go())
        last, _ = self.blocks[-1]
        last.register_forward_hook(lambda _block, _inputs, output: tree_map_only(torch.Tensor, self.outer.take, output))


def _bias_of(module: nn.Module) -> list[torch.Tensor]:
    return [module.bias] if isinstance(module, KernelLinear) and module.bias is not None else []


def _arrive(device: Device, _block: nn.Module, arguments: Any, keywords: Any) -> Any:
    return tree_map_only(torch.Tensor, device.take, (arguments, keywords))
