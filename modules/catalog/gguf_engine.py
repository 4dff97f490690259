"""Whether our engine can be trusted with a GGUF file, from its header alone."""

from ..contracts.families.config import Unsupported
from ..contracts.gguf.header import Header
from ..contracts.gguf.tensors import ROPE_FACTORS, check_tensors, targets_of
from ..contracts.gguf.vocabulary import tokenizer_config_of

FLOAT_TYPES = frozenset({"F32", "F16", "BF16"})
QUANTIZED_TYPES = frozenset(
    {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"}
)


def why_unsupported(header: Header) -> str | None:
    """A clause such as "it is of the family mamba"; None if every key and tensor is understood."""
    try:
        check_tensors(header)
        _check_types(header)
        tokenizer_config_of(header)
    except Unsupported as cause:
        return str(cause)
    return None


def _check_types(header: Header) -> None:
    targets = targets_of(header)
    for name in header.tensors.keys() & {*targets, ROPE_FACTORS}:
        tensor, linear = header.tensors[name], targets[name][0].linear if name in targets else None
        # Experts must begin at whole panels of the quantized format.
        may_be_quantized = linear and not (linear.experts and linear.outputs % 32)
        if tensor.type.name not in (FLOAT_TYPES | QUANTIZED_TYPES if may_be_quantized else FLOAT_TYPES):
            raise Unsupported(f"it has weights in {tensor.type.name}")
