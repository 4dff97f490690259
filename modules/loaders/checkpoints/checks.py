"""What can be found wrong with a torch model without reading a weight, while the earlier model still runs."""

import torch
from safetensors import safe_open
from transformers import PreTrainedConfig

from ...contracts.models import ModelSpec
from ...engine.lora import BLOCK_NUMBER, kind_of
from .architecture import auto_class, mismatch, read_config
from .draft_heads import is_assistant
from .tokenizer import read_tokenizer


def check(spec: ModelSpec) -> None:
    config = read_config(spec)
    read_tokenizer(spec, config)
    if spec.weights[0].suffix == ".safetensors":  # pickles have no header
        _check_sizes(spec, config)
    if spec.draft and not (spec.is_draft_optional or is_assistant(spec.draft)):
        check(spec.draft)


def _check_sizes(spec: ModelSpec, config: PreTrainedConfig) -> None:
    """Its width, vocabulary and depth, as the norms and the embedding show them: no quantization changes those."""
    # Imported here, because a GGUF file does without the two seconds that transformers' models take.
    from accelerate import init_empty_weights

    from ...engine.fallback.weight_names import WeightNames, needs_no_conversion

    if not needs_no_conversion(config.model_type):  # its tensors may change their shapes on the way
        return
    with init_empty_weights(include_buffers=False):
        model = auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=spec.trust_remote_code)
    names = WeightNames(model)
    stored: dict[str, list[int]] = {}
    for file in spec.weights:
        with safe_open(file, "pt") as tensors:
            stored |= {names.of_tensor(name): tensors.get_slice(name).get_shape() for name in tensors.keys()}  # noqa: SIM118

    if surplus := next(filter(names.is_of_a_missing_block, stored), None):
        raise mismatch(spec, surplus)
    kinds = set(map(kind_of, stored))
    for name, tensor in model.named_parameters():
        is_norm = tensor.ndim == 1 and name.endswith("norm.weight")
        if name in stored:
            if (is_norm or tensor is model.get_input_embeddings().weight) and stored[name] != list(tensor.shape):
                raise mismatch(spec, name)
        elif is_norm and BLOCK_NUMBER.search(name) and kind_of(name) in kinds:
            raise mismatch(spec, name)
