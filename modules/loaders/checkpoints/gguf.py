"""GGUF files on our own decoder, with their weights as they are stored."""

from transformers import PreTrainedConfig

from ...contracts.gguf.families import architecture_in
from ...contracts.gguf.tensors import ROPE_FACTORS, targets_of
from ...contracts.models import Backend, ModelSpec, Report, Tokenizer
from ...engine.decoder.decoder import Decoder
from ...engine.placement import Placement
from ...engine.rope import Ropes
from .gguf_weights import read_floats, read_weights
from .loading import decoder_for, load_model, reporting
from .weight_files import gguf_header


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    return load_model(_build, spec, report)


def _build(spec: ModelSpec, config: PreTrainedConfig, report: Report, capacity: int) -> Decoder:
    header, placement = gguf_header(spec.weights), Placement(config, spec.plan, spec.cache_folder)
    architecture, factors = architecture_in(header), header.tensors.get(ROPE_FACTORS)
    weights = read_weights(
        header, targets_of(header), placement, lambda names: reporting(names, "Reading the weights", report)
    )
    weights.stacks.setdefault(architecture.output.name, weights.stacks[architecture.embedding.name])
    ropes = Ropes(config, read_floats(factors) if factors else None)
    return decoder_for(architecture, weights, ropes, placement, capacity, spec.memory_options.cache_bits)
