"""Attention, MLPs and norms of a few kernel calls each, for the layers that compute on the CPU.

With 4-bit weights, torch's dozens of small operations take longer than the matmuls do. The
model keeps its own structure: only the `forward` of modules that are known to be equal changes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from ...kernels.cpu.decode_attention import rotate_and_store
from ...kernels.cpu.jit import Array, CpuMatmul, can_run_kernels
from ...kernels.cpu.pointwise import GELU_TANH, SILU, gated, rms_norm
from ...kernels.cpu.quantized_matmul import QuantizedMatmul
from ...kernels.cpu.vectors import row_type
from ..cache.kv_cache import KVCache
from ..internals import has_forward_hooks
from .attention import attend_on_cpu
from .layers import KernelLinear

Step = Callable[[Array], Array]
Angles = tuple[torch.Tensor, torch.Tensor]  # cosines and sines

# How the names of these families' classes begin. Gemma's norms store their weight less one.
FAMILIES = ("Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3", "Qwen3Moe", "Phi3", "Gemma", "Gemma3", "SmolLM3")
# Their blocks are attention and then an MLP, each behind a norm and added to its input.
PLAIN_BLOCK_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3", "Gemma", "SmolLM3")
ACTIVATIONS = {"SiLU": SILU, "SiLUActivation": SILU, "GELUTanh": GELU_TANH}
NO_ANGLES = np.empty((0, 0), np.float32)  # they rotate none of a head's values


def fuse(model: PreTrainedModel, cache: KVCache, is_on_cpu: Callable[[str], bool]) -> None:
    """For a model whose attention is ours. Call it again when adapters have changed."""
    for name, module in model.named_modules():
        if not (is_on_cpu(name) and can_run_kernels()):
            continue
        if _is(module, "DecoderLayer", PLAIN_BLOCK_FAMILIES) and (block := _block(module, cache)):
            module.forward = block
        elif _is(module, "Attention"):
            module.forward = FusedAttention(module, cache)
        elif _is(module, "RMSNorm"):
            module.forward = _on_tensors(_norm(module))
        elif _is(module, "MLP") and (mlp := _mlp(module)):
            module.forward = _on_tensors(mlp)


def _block(original: Any, cache: KVCache) -> Callable[..., torch.Tensor] | None:
    """The hidden state stays an array from one end of the block to the other."""
    if not (mlp := _mlp(original.mlp)):
        return None
    attention = FusedAttention(original.self_attn, cache).attend
    first_norm, second_norm = _norm(original.input_layernorm), _norm(original.post_attention_layernorm)
    is_last = original.self_attn.layer_idx == len(cache.layers) - 1

    def forward(hidden_states: torch.Tensor, *, position_embeddings: Angles, scored_tokens: int, **_: Any) -> Any:
        x = _rows(hidden_states)
        wanted = scored_tokens if is_last else len(x)  # of the others, only the keys and values are ever used
        x = x[-wanted:] + attention(first_norm(x), position_embeddings, wanted)
        return torch.from_numpy((x + mlp(second_norm(x)))[None])

    return forward


class FusedAttention:
    def __init__(self, original: Any, cache: KVCache) -> None:
        self._project = _projection(original, "qkv_proj", "q_proj", "k_proj", "v_proj")
        self._mix = _projection(original, "o_proj")
        self._head_norms = [_norm(original.q_norm), _norm(original.k_norm)] if hasattr(original, "q_norm") else []
        self._layer = cache.layers[original.layer_idx]
        self._heads, self._key_heads = original.config.num_attention_heads, original.config.num_key_value_heads
        self._size, self._scaling = original.head_dim, original.scaling
        self._uses_rope = getattr(original, "use_rope", True)
        self._row = row_type(torch.float32, self._size)
        is_alike_in_every_layer = _is(original, "Attention", ("Mistral", "Mixtral", "Phi3"))
        self._window = getattr(original.config if is_alike_in_every_layer else original, "sliding_window", None)

    def __call__(self, hidden_states: torch.Tensor, position_embeddings: Angles, **_: Any) -> tuple[torch.Tensor, None]:
        x = _rows(hidden_states)
        return torch.from_numpy(self.attend(x, position_embeddings, len(x))[None]), None

    def attend(self, x: Array, angles: Angles, wanted: int) -> Array:
        """Every token joins the cache, and the result is for the last `wanted`."""
        projected = self._project(x)  # [tokens, queries + keys + values]
        if self._head_norms:
            ends = np.cumsum([self._heads, self._key_heads]) * self._size
            for norm, part in zip(self._head_norms, np.split(projected, ends, axis=1), strict=False):
                part[:] = norm(np.ascontiguousarray(part))

        heads, layer = projected.view(self._row), self._layer
        start = layer.extend(len(heads), self._key_heads, self._size)
        cos, sin = map(_rows, angles) if self._uses_rope else (NO_ANGLES, NO_ANGLES)
        rotate_and_store(heads, cos, sin, *layer.rows, start)
        start, window = layer.length - wanted, self._window or layer.length
        mixed = attend_on_cpu(heads[-wanted:], self._heads, *layer.rows, start, window, self._scaling)
        return self._mix(mixed.view(np.float32))


def _mlp(original: Any) -> Step | None:
    activation = original.act_fn if hasattr(original, "act_fn") else original.activation_fn
    if (curve := ACTIVATIONS.get(type(activation).__name__)) is None or has_forward_hooks(activation):
        return None
    expand, contract = _projection(original, "gate_up_proj", "gate_proj", "up_proj"), _projection(original, "down_proj")
    return lambda x: contract(gated(expand(x), *curve))


def _norm(original: Any) -> Step:
    is_gemma = _is(original, "RMSNorm", ("Gemma", "Gemma3"))
    weight, epsilon = (
        original.weight.numpy() + np.float32(is_gemma),
        original.eps if is_gemma else original.variance_epsilon,
    )
    return lambda x: rms_norm(x, weight, epsilon)


def _projection(owner: nn.Module, *names: str) -> Step:
    """The outputs of whichever of these layers `owner` has, side by side."""
    layers: list[Any] = [layer for name in names if (layer := getattr(owner, name, None)) is not None]
    matmuls = list(map(_matmul_of, layers))
    if joined := QuantizedMatmul.joining(matmuls):
        return _with_biases(joined, layers)
    steps = list(map(_step_of, layers))
    return steps[0] if len(steps) == 1 else lambda x: np.concatenate([step(x) for step in steps], axis=1)


def _matmul_of(layer: nn.Module) -> CpuMatmul | None:
    """None where the layer itself must be called, as it must for a LoRA's hook to run."""
    matmul = getattr(layer, "matmul", None)
    return matmul if isinstance(matmul, CpuMatmul) and not has_forward_hooks(layer) else None


def _step_of(layer: Any) -> Step:
    if matmul := _matmul_of(layer):
        return _with_biases(matmul, [layer])
    return lambda x: _rows(layer(torch.from_numpy(x)))


def _with_biases(matmul: CpuMatmul, layers: list[KernelLinear]) -> Step:
    if all(layer.bias is None for layer in layers):
        return matmul.multiply
    bias = torch.cat(
        [torch.zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers]
    ).numpy()
    return lambda x: np.add(out := matmul.multiply(x), bias, out=out)


def _on_tensors(step: Step) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda x: torch.from_numpy(step(_rows(x)).reshape(x.shape))


def _rows(x: torch.Tensor) -> Array:
    array = np.ascontiguousarray(x.numpy())
    return array.reshape(-1, array.shape[-1])


def _is(module: nn.Module, kind: str, families: tuple[str, ...] = FAMILIES) -> bool:
    return type(module).__name__ in (family + kind for family in families)
