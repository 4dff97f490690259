"""Any causal model that transformers knows: as it was saved, or packed as it loads."""

from transformers import PreTrainedConfig, PreTrainedModel

from ..contracts.models import Backend, ModelSpec, Report, Tokenizer
from .pretrained import from_pretrained, load_with
from .quantized import build_quantized


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    return load_with(_build if spec.precision == "as-saved" else build_quantized, spec, report)


def _build(spec: ModelSpec, config: PreTrainedConfig, _: Report) -> PreTrainedModel:
    return from_pretrained(spec, config)
