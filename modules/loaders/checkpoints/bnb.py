"""bitsandbytes' NF4 and int8: applied while loading, or as a checkpoint was saved."""

import logging

import torch
from bitsandbytes.nn import Int8Params, Linear4bit, Linear8bitLt, Params4bit
from transformers import BitsAndBytesConfig, PreTrainedConfig

from ...contracts.models import Backend, ModelSpec, Report, Tokenizer
from ...contracts.plan import DISK
from ...engine.fallback.weight_names import needs_no_conversion
from ...engine.internals import configure_bnb_4bit
from ...engine.lora import BLOCK_NUMBER
from .architecture import mismatch
from .from_pretrained import from_pretrained
from .loading import reporting
from .meta_model import MetaModel
from .pretrained import Built, load_with
from .weight_files import Checkpoint


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    # It says so for every int8 matmul, and there is nothing that a user could do about it.
    logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    return load_with(_build, spec, report)


def _build(spec: ModelSpec, config: PreTrainedConfig, report: Report) -> Built:
    if getattr(config, "quantization_config", None):
        model, placement = from_pretrained(spec, config)
    elif spec.is_split and needs_no_conversion(config.model_type):
        model, placement = _build_layer_by_layer(spec, config, report)
    else:
        four_bits = spec.precision == "bnb-4-bit"
        wanted = BitsAndBytesConfig(load_in_4bit=four_bits, load_in_8bit=not four_bits, bnb_4bit_quant_type="nf4")
        model, placement = from_pretrained(spec, config, quantization_config=wanted)

    # A checkpoint names the type that suited its author's machine.
    for name, module in model.named_modules():
        if isinstance(module, Linear4bit):
            # Its AVX-512 matmul copies the weight into main memory, and takes only whole blocks.
            is_ragged = module.in_features % 64 or module.out_features % 32
            allow_avx512 = not (is_ragged or placement.device_name_of(name) == DISK)
            configure_bnb_4bit(module, placement.device_of(name).dtype, allow_avx512=allow_avx512)
    return model, placement


def _build_layer_by_layer(spec: ModelSpec, config: PreTrainedConfig, report: Report) -> Built:
    """A layer at a time, straight to its device, where transformers would hold the whole model first."""
    meta_model, checkpoint = MetaModel(spec, config), Checkpoint(spec.weights)
    sources = meta_model.sources(checkpoint, checkpoint)
    # Weights come first, because a new layer takes its bias afterwards.
    for name in reporting(sorted(sources, key=lambda name: name.endswith(".bias")), "Reading the weights", report):
        layer_name, tensor = name.removesuffix(".weight"), sources[name]()
        if not (name.endswith(".weight") and BLOCK_NUMBER.search(name) and (shape := meta_model.features(layer_name))):
            meta_model.put_tensor(name, tensor)
            continue
        original = meta_model.model.get_submodule(layer_name)
        weight = tensor if isinstance(original, torch.nn.Linear) else tensor.T.contiguous()
        if weight.shape[::-1] != shape:
            raise mismatch(spec, name)
        where, has_bias = meta_model.placement.device_of(name).where, original.bias is not None
        if spec.precision == "bnb-4-bit":
            layer = Linear4bit(*shape, has_bias, compress_statistics=False, quant_type="nf4", device="meta")
            layer.weight = Params4bit(weight, compress_statistics=False, quant_type="nf4", module=layer).to(where)
        else:
            layer = Linear8bitLt(*shape, has_bias, has_fp16_weights=False, threshold=6.0, device="meta")
            layer.weight = Int8Params(weight, requires_grad=False, has_fp16_weights=False).to(where)
        meta_model.placement.put_parameter(name, layer.weight)
        meta_model.model.set_submodule(layer_name, layer)
    return meta_model.finish()
