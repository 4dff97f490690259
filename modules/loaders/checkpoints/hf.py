"""Any causal model that transformers knows: as it was saved, or quantized as it loads."""

from transformers import PreTrainedConfig

from ...contracts.families import architecture_of
from ...contracts.models import Backend, ModelSpec, Report, Tokenizer
from ...engine.fallback.weight_names import needs_no_conversion
from . import gptq
from .from_pretrained import from_pretrained
from .pretrained import Built, load_with
from .quantize_on_load import build_quantized


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    return load_with(_build, spec, report)


def _build(spec: ModelSpec, config: PreTrainedConfig, report: Report) -> Built:
    if spec.precision != "as-saved":
        return build_quantized(spec, config, report)
    has_experts = (architecture := architecture_of(config.to_dict())) and architecture.has_experts
    is_fp8 = hasattr(config, "quantization_config")  # which transformers multiplies only on the newest GPUs
    if is_fp8 or ((spec.is_split or has_experts) and needs_no_conversion(config.model_type)):
        return gptq.build(spec, config, report)  # straight to its device, a tensor at a time
    first = spec.weights[0]
    index = "model.safetensors.index.json" if first.suffix == ".safetensors" else "pytorch_model.bin.index.json"
    if first.name in ("model.safetensors", "pytorch_model.bin") or (
        len(spec.weights) > 1 and first.with_name(index).exists()
    ):
        return from_pretrained(spec, config)
    return gptq.build(spec, config, report)  # transformers finds weights only under their usual names
