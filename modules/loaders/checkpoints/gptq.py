"""Checkpoints that are already quantized: GPTQ, AWQ and compressed-tensors."""

import json
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig

from ...contracts.errors import BadModel
from ...contracts.models import Backend, ModelSpec, Report, Tokenizer
from .architecture import mismatch
from .gptq_layouts import MAIN_TENSORS, OTHER_TENSORS, WrongShape, read_layer
from .meta_model import MetaModel
from .pretrained import Built, load_with, reporting
from .weight_files import Checkpoint

# Projections that some files store as one layer although the model has them apart.
FUSED = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj"),
}
READABLE_LAYOUTS = frozenset({"gptq", "gptq_v2", "gemm", "pack-quantized"})


def load(spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    return load_with(build, spec, report)


def build(spec: ModelSpec, config: PreTrainedConfig, report: Report) -> Built:
    layout = _declared_layout(spec, config)
    if layout not in READABLE_LAYOUTS:
        raise BadModel(
            f"{spec.name} is stored in the {layout} layout, which Longtalk cannot read; "
            "use a plain GPTQ, AWQ or GGUF copy."
        )
    meta_model, checkpoint = MetaModel(spec, config), Checkpoint(spec.weights)
    quantized_layers = [
        layer for layer, _, kind in (name.rpartition(".") for name in checkpoint) if kind in MAIN_TENSORS
    ]
    unread = dict.fromkeys(checkpoint)

    for stored in reporting(quantized_layers, "Reading the weights", report):
        names = {
            kind: name for kind in (*MAIN_TENSORS, *OTHER_TENSORS, "bias") if (name := f"{stored}.{kind}") in unread
        }
        tensors = {kind: checkpoint[name] for kind, name in names.items()}
        for name in names.values():
            del unread[name]

        layers = _layers_for(stored, meta_model)
        shapes = [shape for layer in layers if (shape := meta_model.features(layer))]
        widths = [outputs for _, outputs in shapes]
        if len(shapes) != len(layers):
            continue  # a vision tower, say; `finish` notices if the model needed it
        try:
            parts = read_layer(tensors, shapes[0][0], sum(widths), zeros_less_one=layout != "gptq_v2").split(widths)
        except WrongShape as error:
            raise mismatch(spec, stored) from error
        for layer, part in zip(layers, parts, strict=True):
            meta_model.put_quantized(layer, part.pack())
        if "bias" in tensors:
            for layer, bias in zip(layers, tensors["bias"].split(widths), strict=True):
                meta_model.put_tensor(f"{layer}.bias", bias)

    for name, read in meta_model.sources(checkpoint, unread).items():
        meta_model.put_tensor(name, read())
    return meta_model.finish()


def _layers_for(stored: str, meta_model: MetaModel) -> list[str]:
    layer = meta_model.names.of_layer(stored)
    parent, _, kind = layer.rpartition(".")
    if kind in FUSED and not meta_model.features(layer):
        return [f"{parent}.{part}" for part in FUSED[kind]]
    return [layer]


def _declared_layout(spec: ModelSpec, config: PreTrainedConfig) -> str:
    """Each tool has its own key for this, and files from 2023 declare nothing."""
    declared: dict[str, Any] = {}
    for name in ("quant_config.json", "quantize_config.json"):
        if (file := Path(spec.location, name)).is_file():
            declared |= json.loads(file.read_bytes())
    declared |= getattr(config, "quantization_config", None) or {}
    if declared.get("is_marlin_format"):
        return "marlin"
    if declared.get("pack_dtype", "int32") != "int32":
        return f"{declared['pack_dtype']} packing"
    named = (declared.get(key) for key in ("checkpoint_format", "format", "version"))
    return next((name.lower() for name in named if isinstance(name, str)), "gptq")
