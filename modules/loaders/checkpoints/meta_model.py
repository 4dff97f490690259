"""A model on torch's meta device, to be filled a tensor or a quantized layer at a time."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product

import torch
from accelerate import init_empty_weights
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from ...contracts.models import ModelSpec
from ...engine.fallback.layers import FUSED_EXPERT_PARTS, Experts, QuantizedEmbedding, QuantizedLinear, features
from ...engine.fallback.lora import embedding_scale
from ...engine.fallback.matmul import Matmuls
from ...engine.fallback.placement import ModulePlacement
from ...engine.fallback.weight_names import WeightNames
from ...engine.internals import is_parameter
from ...kernels.quantized import QuantizedWeight
from .architecture import auto_class, mismatch
from .pretrained import Built

Source = Callable[[], torch.Tensor]


class MetaModel:
    def __init__(self, spec: ModelSpec, config: PreTrainedConfig) -> None:
        self._spec = spec
        if hasattr(config, "quantization_config"):
            del config.quantization_config
        saved_dtype = config.dtype  # building the model overwrites it, and it decides the type on a GPU
        with init_empty_weights(include_buffers=False):
            self.model: PreTrainedModel = auto_class(config).from_config(
                config, dtype=torch.float32, trust_remote_code=spec.trust_remote_code
            )
        self.model.config.dtype = saved_dtype
        for name, module in list(self.model.named_modules()):
            if Experts.can_replace(module):
                self.model.set_submodule(name, Experts(module))
        self.placement = ModulePlacement(self.model, spec.plan, spec.cache_folder)
        self.names, self._matmuls = WeightNames(self.model), Matmuls()
        self._modules = dict(self.model.named_modules())
        self._shapes = {name: tensor.shape for name, tensor in self.model.state_dict().items()}
        self._tied: dict[str, str] = self.model.all_tied_weights_keys

    def features(self, layer: str) -> tuple[int, int] | None:
        return features(self._modules[layer]) if layer in self._modules else None

    def sources(self, checkpoint: Mapping[str, torch.Tensor], stored_names: Iterable[str]) -> dict[str, Source]:
        """How to read each of these tensors, by its name in this model."""
        stacks: dict[tuple[Experts, str], torch.Tensor] = {}  # of one block at a time

        def read_expert(experts: Experts, stored: str, fused: str, index: int, part: str) -> torch.Tensor:
            if any(owner is not experts for owner, _ in stacks):
                stacks.clear()
            if (experts, stored) not in stacks:
                stacks[experts, stored] = checkpoint[stored]
            return experts.split(fused, stacks[experts, stored], index)[part]

        found: dict[str, Source] = {}
        for stored in stored_names:
            name = self.names.of_tensor(stored)
            owner, _, fused = name.rpartition(".")
            if isinstance(experts := self._modules.get(owner), Experts) and fused in FUSED_EXPERT_PARTS:
                for index, part in product(range(experts.count), FUSED_EXPERT_PARTS[fused]):
                    found[f"{owner}.{index}.{part}"] = partial(read_expert, experts, stored, fused, index, part)
            else:
                found[name] = partial(checkpoint.__getitem__, stored)
        return found

    def put_quantized(self, layer: str, quantized: QuantizedWeight) -> None:
        """Comes before the layer's bias."""
        quantized, original = self.placement.put_quantized(layer, quantized), self._modules[layer]
        device = self.placement.device_of(layer)
        if isinstance(original, nn.Embedding):
            self.model.set_submodule(layer, QuantizedEmbedding(quantized, device.dtype, embedding_scale(original)))
        else:
            self.model.set_submodule(
                layer,
                QuantizedLinear(
                    quantized, self._matmuls.for_weight(quantized, device), getattr(original, "bias", None)
                ),
            )

    def put_tensor(self, name: str, tensor: torch.Tensor) -> None:
        """Tensors that the model has no place for, such as old files' rotary tables, are left out."""
        owner, _, attribute = name.rpartition(".")
        if self.names.is_of_a_missing_block(name):
            raise mismatch(self._spec, name)
        if attribute == "scales" and owner in self._modules and name not in self._shapes:
            # AWQ moves a part of the next layer's scale into the activation before it.
            divisor = self.placement.device_of(name).take(tensor)
            self._modules[owner].register_forward_hook(lambda _module, _inputs, output: output / divisor)
            return
        if name not in self._shapes:
            if not (attribute == "bias" and self.features(owner) and tensor.any()):
                return  # early GPTQ files give every layer a bias of zeros
        elif tensor.shape != self._shapes[name]:
            raise mismatch(self._spec, name)
        module = self.model.get_submodule(owner)
        tensor = self.placement.put(name, tensor)
        value = nn.Parameter(tensor, requires_grad=False) if is_parameter(module, attribute) else tensor
        setattr(module, attribute, value)

    def are_tied(self, *layers: str) -> bool:
        return any({f"{layer}.weight" for layer in layers} == set(pair) for pair in self._tied.items())

    def finish(self) -> Built:
        tensors = self.model.state_dict(keep_vars=True)
        for target, source in self._tied.items():
            for empty, filled in ((target, source), (source, target)):
                if empty in tensors and filled in tensors and tensors[empty].is_meta and not tensors[filled].is_meta:
                    self.put_tensor(empty, tensors[filled])
        for name, tensor in self.model.state_dict().items():
            if tensor.is_meta:
                raise mismatch(self._spec, name)
        return self.model, self.placement
