"""All that the worker uses of transformers, torch and bitsandbytes beyond their public interfaces.

Its test fails when one of these moves. Numba's share is in kernels/cpu/jit.py, below this package.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only
from transformers import PreTrainedConfig, PreTrainedModel, modeling_utils
from transformers.cache_utils import DummyLayer
from transformers.conversion_mapping import get_checkpoint_conversion_mapping, get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key
from transformers.modeling_utils import load_state_dict

# The names that are passed on as they are.
__all__ = [
    "DummyLayer",
    "WeightRenaming",
    "get_checkpoint_conversion_mapping",
    "get_model_conversion_mapping",
    "load_state_dict",
    "rename_source_key",
    "tree_map_only",
]


def unused_tensor_patterns(model: PreTrainedModel) -> Collection[str]:
    """Of the tensors that the family's files hold and its model leaves out on purpose."""
    return model._keys_to_ignore_on_load_unexpected or ()


def takes_dynamic_cache(model: PreTrainedModel) -> bool:
    return bool(model._supports_default_dynamic_cache())  # type: ignore[operator]


def set_attention_implementation(config: PreTrainedConfig, name: str) -> None:
    """For this configuration alone, and without the checks of the model's own method."""
    config._attn_implementation = name


def experts_gate(experts: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """The activation that the family's MoE layer applies to an expert's gate and up projections, side by side."""
    gate: Callable[[torch.Tensor], torch.Tensor] = experts._apply_gate
    return gate


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks)


def is_parameter(module: nn.Module, name: str) -> bool:
    """Also for one that is declared and None, such as a missing bias."""
    return name in module._parameters


def move_own_tensors(module: nn.Module, device: torch.device) -> None:
    """As `module.to`, but its children stay where they are."""
    module._apply(lambda tensor: tensor.to(device), recurse=False)


def configure_bnb_4bit(layer: Any, dtype: torch.dtype, *, allow_avx512: bool) -> None:
    """Left alone, a Linear4bit chooses its type by its first input, and repacks its weight where AVX-512 exists."""
    layer.compute_dtype, layer.compute_type_is_set = dtype, True
    layer.support_avx512bf16_for_cpu &= allow_avx512


def follow_bnb_int8(parameter: Any, device: torch.device) -> None:
    """bitsandbytes has a second name for 8-bit codes, and their scales beside it. Both follow `parameter.data`."""
    if getattr(parameter, "CB", None) is not None:
        parameter.CB, parameter.SCB = parameter.data, parameter.SCB.to(device)


def safetensors_backend(backend: str) -> AbstractContextManager[None]:
    """Whether `from_pretrained` maps its files or reads them, for which it has no option."""
    return _wrapping("safe_open", lambda original, *file, **how: original(*file, **how | {"backend": backend}))


def shard_index_from(folder: str) -> AbstractContextManager[None]:
    """`from_pretrained` reads the index of a sharded checkpoint from `folder`, and the shards from where they are."""

    def read(original: Callable[..., Any], location: str, index: str, **how: Any) -> Any:
        return original(location, str(Path(folder, Path(index).relative_to(location))), **how)

    return _wrapping("get_checkpoint_shard_files", read)


@contextmanager
def _wrapping(name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    original = getattr(modeling_utils, name)
    setattr(modeling_utils, name, partial(wrapper, original))
    try:
        yield
    finally:
        setattr(modeling_utils, name, original)
