"""Whether our engine can be trusted with a GGUF file, from its header alone."""

from ..contracts.gguf.families import ROPE_FACTORS, Unsupported, config_of, weights_of
from ..contracts.gguf.header import Header
from ..contracts.gguf.vocabulary import tokenizer_config_of

FLOAT_TYPES = frozenset({"F32", "F16", "BF16"})
QUANTIZED_TYPES = frozenset(
    {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"}
)


def why_unsupported(header: Header) -> str | None:
    """A clause such as "it is of the family mamba"; None if every key and tensor is understood."""
    try:
        _check_tensors(header)
        tokenizer_config_of(header)
    except Unsupported as cause:
        return str(cause)
    return None


def _check_tensors(header: Header) -> None:
    config = config_of(header)
    shapes = {name: weight.shape for name, weight in weights_of(header).items()}
    if missing := shapes.keys() - header.tensors.keys():
        raise Unsupported(f"it lacks the tensor {min(missing)}")
    if config["model_type"] == "llama":  # llama.cpp refuses it in the others
        shapes[ROPE_FACTORS] = (config["head_dim"] // 2,)
    for name, tensor in header.tensors.items():
        if name not in shapes:
            raise Unsupported(f"it has the tensor {name[:80]}")
        if tensor.shape != shapes[name] or tensor.shape[-1] % tensor.type.block_weights:
            raise Unsupported(f"its tensor {name} has an unexpected size")
        if tensor.type.name not in (FLOAT_TYPES | QUANTIZED_TYPES if len(tensor.shape) == 2 else FLOAT_TYPES):
            raise Unsupported(f"it has weights in {tensor.type.name}")
