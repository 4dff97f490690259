"""Building a model with transformers' own `from_pretrained`."""

import sys
from typing import Any

from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

from ...contracts.models import ModelSpec
from ...contracts.plan import CPU
from ...engine.fallback.placement import ModulePlacement
from ...engine.fallback.weight_names import WeightNames
from ...engine.internals import safetensors_backend, shard_index_from
from ...engine.placement import device_named
from .architecture import auto_class, mismatch
from .pretrained import Built
from .text_files import without_byte_order_marks


def from_pretrained(spec: ModelSpec, config: PreTrainedConfig, **options: Any) -> Built:
    """Let transformers read the weights, but never invent the ones that are missing."""
    # A model that is split starts in main memory, since accelerate would stream layers to the GPU.
    device = device_named(spec.plan.outer if spec.plan and not spec.is_split else CPU, config)
    on_cpu = not device.is_gpu
    # A mapped file is the best home for weights that are used as they are. Of weights that are
    # converted or moved it would be a second copy.
    backend = "mmap" if on_cpu and spec.loader == "hf" and sys.platform != "win32" else "pread"
    with safetensors_backend(backend), without_byte_order_marks(spec.location) as clean, shard_index_from(clean):
        loaded: Any = auto_class(config).from_pretrained(
            spec.location,
            config=config,
            generation_config=GenerationConfig(),  # the engine has its own decode loop
            dtype="auto" if on_cpu else device.dtype,
            device_map={"": device.where},
            trust_remote_code=spec.trust_remote_code,
            weights_only=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )
    model: PreTrainedModel = loaded[0]
    loading = loaded[1]
    surplus = filter(WeightNames(model).is_of_a_missing_block, loading["unexpected_keys"])
    if wrong := [*loading["missing_keys"], *(name for name, *_ in loading["mismatched_keys"]), *surplus]:
        raise mismatch(spec, min(wrong))
    return model, ModulePlacement(model, spec.plan, spec.cache_folder)
