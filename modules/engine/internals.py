"""All that the worker uses of transformers and torch beyond their public interfaces.

Its test fails when one of these moves. Numba's share is in kernels/cpu/jit.py, below this package.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils._pytree import tree_map_only
from transformers import PreTrainedModel, modeling_utils
from transformers.cache_utils import DummyLayer
from transformers.conversion_mapping import get_checkpoint_conversion_mapping, get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key
from transformers.modeling_utils import load_state_dict

__all__ = [
    "DummyLayer",
    "WeightRenaming",
    "get_checkpoint_conversion_mapping",
    "get_model_conversion_mapping",
    "load_state_dict",
    "rename_source_key",
    "safetensors_backend",
    "tree_map_only",
    "unused_tensor_patterns",
]


def unused_tensor_patterns(model: PreTrainedModel) -> Collection[str]:
    """Of the tensors that the family's files hold and its model leaves out on purpose."""
    return model._keys_to_ignore_on_load_unexpected or ()


@contextmanager
def safetensors_backend(backend: str) -> Iterator[None]:
    """Whether `from_pretrained` maps its files or reads them, for which it has no option."""
    module: Any = modeling_utils
    stock = module.safe_open
    module.safe_open = lambda *file, **how: stock(*file, **how | {"backend": backend})
    try:
        yield
    finally:
        module.safe_open = stock
