"""The layers that stand in for transformers' own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from ...kernels import reference
from ...kernels.cpu.linear import CpuMatmul
from ...kernels.quantized import QuantizedWeight
from ..internals import experts_gate

Matmul = Callable[[torch.Tensor], torch.Tensor]

FUSED_EXPERT_PARTS = {
    "gate_up_proj": ("gate_proj.weight", "up_proj.weight"),
    "down_proj": ("down_proj.weight",),
    "gate_up_proj_bias": ("gate_proj.bias", "up_proj.bias"),
    "down_proj_bias": ("down_proj.bias",),
}


class KernelLinear(nn.Module):
    """A linear layer whose matmul is one of ours."""

    bias: torch.Tensor | None

    def __init__(
        self, matmul: Matmul, read_weight: Callable[[], torch.Tensor], shape: Sequence[int], bias: torch.Tensor | None
    ) -> None:
        super().__init__()
        self.matmul, self.read_weight = matmul, read_weight
        self.out_features, self.in_features = shape
        self.register_buffer("bias", bias)

    @property
    def weight(self) -> torch.Tensor:
        """In float32, for the few architectures that read a layer's weight instead of calling the layer."""
        return self.read_weight()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out = self.matmul(x.reshape(-1, self.in_features))
        if self.bias is not None:
            out += self.bias
        return out.contiguous().view(*x.shape[:-1], self.out_features)


class QuantizedLinear(KernelLinear):
    def __init__(self, quantized: QuantizedWeight, matmul: Matmul, bias: torch.Tensor | None = None) -> None:
        super().__init__(matmul, partial(reference.dequantize, quantized), (quantized.outputs, quantized.inputs), bias)
        self.quantized = quantized


class HalfLinear(KernelLinear):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        weight = weight.detach().contiguous()
        super().__init__(CpuMatmul(weight), weight.float, weight.shape, bias)


class QuantizedEmbedding(nn.Module):
    """Looks tokens up in the quantized output layer, for models that tie the two."""

    def __init__(self, quantized: QuantizedWeight, dtype: torch.dtype, scale: float) -> None:
        super().__init__()
        self.quantized, self.dtype, self.embed_scale = quantized, dtype, scale
        self.num_embeddings, self.embedding_dim = quantized.outputs, quantized.inputs

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        rows = reference.dequantize_rows(self.quantized, ids.flatten())
        return (rows * self.embed_scale).to(self.dtype).view(*ids.shape, -1)


class Experts(nn.Module):
    """MoE weights as ordinary layers, which can be quantized and adapted one by one.

    It starts with empty layers of the right shapes, named `INDEX.gate_proj` and so on.
    """

    def __init__(self, original: Any) -> None:
        super().__init__()
        self._is_transposed, self._is_interleaved = original.is_transposed, not original.is_concatenated
        self.count, hidden, inner = (original.down_proj.mT if self._is_transposed else original.down_proj).shape
        shapes = {"gate_proj": (hidden, inner), "up_proj": (hidden, inner), "down_proj": (inner, hidden)}
        for index in range(self.count):
            layers = {name: nn.Linear(*shape, bias=original.has_bias, device="meta") for name, shape in shapes.items()}
            self.add_module(str(index), nn.ModuleDict(layers))
        self.apply_gate = experts_gate(original)

    @staticmethod
    def can_replace(module: nn.Module) -> bool:
        """Whether `module` has transformers' experts interface, in a form that is known here."""
        return bool(getattr(module, "has_gate", False) and not module.has_post_expert_norm)

    def split(self, fused_name: str, stacked: torch.Tensor, index: int) -> dict[str, torch.Tensor]:
        """One expert's tensors, by name, from one of transformers' that holds those of all."""
        parts, own = FUSED_EXPERT_PARTS[fused_name], stacked[index]
        own = own.T if self._is_transposed and own.ndim == 2 else own
        pieces = own.unflatten(0, (-1, len(parts))).unbind(1) if self._is_interleaved else own.chunk(len(parts))
        return {part: piece.contiguous() for part, piece in zip(parts, pieces, strict=True)}

    def forward(self, hidden: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> torch.Tensor:
        out = torch.zeros_like(hidden)
        for index in top_k_index.unique().tolist():
            expert: Any = getattr(self, str(index))
            tokens, ranks = torch.where(top_k_index == index)
            x = hidden[tokens]
            both = torch.stack([expert.gate_proj(x), expert.up_proj(x)], dim=-1 if self._is_interleaved else -2)
            inner = self.apply_gate(both.flatten(1))
            out.index_add_(0, tokens, (expert.down_proj(inner) * top_k_weights[tokens, ranks, None]).to(out.dtype))
        return out


def features(module: nn.Module) -> tuple[int, int] | None:
    """(inputs, outputs) of any kind of linear layer; None for other modules."""
    if isinstance(module, Conv1D):
        return module.nx, module.nf
    if isinstance(module, nn.Linear | KernelLinear):
        return module.in_features, module.out_features
    return None
