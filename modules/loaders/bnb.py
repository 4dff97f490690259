"""bitsandbytes' NF4 and int8: applied while loading, or as a checkpoint was saved."""

import logging

from bitsandbytes.nn import Linear4bit
from transformers import BitsAndBytesConfig, PreTrainedConfig

from ..contracts.models import Backend, ModelSpec, Report, Tokenizer
from .pretrained import Built, from_pretrained, load_with


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    # It says so for every int8 product, and there is nothing that a user could do about it.
    logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    return load_with(_build, spec, report)


def _build(spec: ModelSpec, config: PreTrainedConfig, _: Report) -> Built:
    if getattr(config, "quantization_config", None):
        model, placement = from_pretrained(spec, config)
    else:
        four_bits = spec.precision == "bnb-4-bit"
        wanted = BitsAndBytesConfig(load_in_4bit=four_bits, load_in_8bit=not four_bits, bnb_4bit_quant_type="nf4")
        model, placement = from_pretrained(spec, config, quantization_config=wanted)

    # A checkpoint names the type that suited its author's machine.
    for name, module in model.named_modules():
        if isinstance(module, Linear4bit):
            module.compute_dtype, module.compute_type_is_set = placement.device_of(name).dtype, True
    return model, placement
