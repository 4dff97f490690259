"""Makes a model compute in float32 on the CPU while its large weights stay 16-bit or quantized."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from .layers import FUSED_EXPERT_PARTS, Experts, HalfLinear, KernelLinear

HALF = (torch.float16, torch.bfloat16)


def prepare_for_cpu(model: PreTrainedModel, is_on_cpu: Callable[[str], bool]) -> None:
    for name, module in list(model.named_modules()):
        if is_on_cpu(name) and (replacement := _half_form(module)) is not None:
            model.set_submodule(name, replacement)

    if isinstance(output := model.get_output_embeddings(), KernelLinear):
        # Mamba looks up this weight's type for every token. Any real use of the stand-in shows as NaN.
        output.read_weight = lambda: torch.tensor(torch.nan).expand(output.out_features, output.in_features)

    for module in (module for name, module in model.named_modules() if is_on_cpu(name)):
        if isinstance(module, nn.Embedding):
            module.register_forward_hook(lambda _module, _inputs, rows: rows.float())
        else:
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                # bitsandbytes may keep its packed bytes in a tensor of floats.
                if tensor.dtype in HALF and not hasattr(tensor, "quant_state"):
                    tensor.data = tensor.data.float()


def _half_form(module: Any) -> nn.Module | None:
    # Subclasses, such as bitsandbytes' layers and some routers, have a forward of their own.
    if type(module) in (nn.Linear, Conv1D) and module.weight.dtype in HALF:
        return HalfLinear(module.weight.T if isinstance(module, Conv1D) else module.weight, module.bias)
    if Experts.can_replace(module):
        experts = Experts(module)
        stacks = {name: stack for name, stack in module.named_parameters() if name in FUSED_EXPERT_PARTS}
        for index, (fused, stack) in product(range(experts.count), stacks.items()):
            for name, tensor in experts.split(fused, stack, index).items():
                layer, _, kind = name.partition(".")
                setattr(experts.get_submodule(f"{index}.{layer}"), kind, nn.Parameter(tensor, requires_grad=False))
        for name, member in list(experts.named_modules()):
            if half := _half_form(member):
                experts.set_submodule(name, half)
        return experts
    return None
