"""Checkpoints that are already quantized: GPTQ, AWQ, compressed-tensors and MXFP4."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig

from ...contracts.errors import BadModel
from ...contracts.models import Backend, ModelSpec, Report, Tokenizer
from ...kernels.gguf_types import MXFP4_IN_PAIRS, from_gguf
from .architecture import mismatch
from .gptq_layouts import MAIN_TENSORS, OTHER_TENSORS, WrongShape, read_layer
from .loading import reporting
from .meta_model import MetaModel
from .pretrained import Built, load_with
from .weight_files import Checkpoint

# Projections that some files store as one layer although the model has them apart.
FUSED = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj"),
}
READABLE_LAYOUTS = frozenset({"gptq", "gptq_v2", "gemm", "pack-quantized", "float-quantized"})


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

    for stored in reporting([name for name in unread if name.endswith("_proj_blocks")], "Reading the weights", report):
        scales = stored.removesuffix("blocks") + "scales"
        try:
            _put_mxfp4(meta_model, stored.removesuffix("_blocks"), checkpoint[stored], checkpoint[scales])
        except (KeyError, ValueError, RuntimeError) as error:
            raise mismatch(spec, stored) from error
        del unread[stored], unread[scales]

    for name, read in meta_model.sources(checkpoint, unread).items():
        meta_model.put_tensor(name, read())
    return meta_model.finish()


def _put_mxfp4(meta_model: MetaModel, stored: str, codes: torch.Tensor, exponents: torch.Tensor) -> None:
    """gpt-oss's experts: [experts, outputs, blocks, 16] and [experts, outputs, blocks]. Gate and up take turns."""
    owner, _, fused = stored.rpartition(".")
    parts = FUSED.get(fused, (fused,))
    for expert, blocks in enumerate(map(torch.dstack, zip(exponents, codes, strict=True))):
        for turn, part in enumerate(parts):
            layer, rows = f"{owner}.{expert}.{part}", blocks[turn :: len(parts)].flatten(1).contiguous()
            inputs, outputs = meta_model.features(layer) or (0, 0)
            if outputs != len(rows):
                raise ValueError(layer)
            meta_model.put_quantized(layer, from_gguf(rows.numpy(), MXFP4_IN_PAIRS, inputs))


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
