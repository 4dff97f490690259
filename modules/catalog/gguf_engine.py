"""Whether our engine can be trusted with a GGUF file, from its header alone."""

from ..contracts.families.config import Unsupported
from ..contracts.gguf.header import Header
from ..contracts.gguf.tensors import ROPE_FACTORS, check_tensors, is_readable, targets_of
from ..contracts.gguf.vocabulary import tokenizer_config_of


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
        if not is_readable(tensor, linear):
            raise Unsupported(f"it has weights in {tensor.type.name}")
