"""Loads a checkpoint by way of a transformers model. Our own decoder takes its weights, if it knows the family."""

from collections.abc import Callable
from functools import partial

from transformers import PreTrainedConfig, PreTrainedModel

from ...contracts.errors import BadModel
from ...contracts.models import Backend, ModelSpec, Report, Tokenizer
from ...engine.fallback.model import TransformersModel
from ...engine.fallback.placement import ModulePlacement
from ...engine.model import Model
from ...engine.rope import Ropes
from .decoder_weights import weights_of
from .loading import architecture_for, decoder_for, load_model

Built = tuple[PreTrainedModel, ModulePlacement]
Build = Callable[[ModelSpec, PreTrainedConfig, Report], Built]


def load_with(build: Build, spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    return load_model(partial(_model_from, build), spec, report)


def _model_from(build: Build, spec: ModelSpec, config: PreTrainedConfig, report: Report, capacity: int) -> Model:
    architecture, cache_bits = architecture_for(spec, config), spec.memory_options.cache_bits
    module, placement = build(spec, config, report)
    module.eval().requires_grad_(False)
    if architecture and (weights := weights_of(module, placement, architecture)):
        return decoder_for(architecture, weights, Ropes(config), placement.without_modules(), capacity, cache_bits)
    if placement.plan.cpu_experts:
        raise BadModel(f"The experts of {spec.name} cannot be kept apart from their layers; start with --gpu-layers.")
    placement.finish()
    return TransformersModel(module, placement, capacity, cache_bits)
