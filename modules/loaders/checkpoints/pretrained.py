"""What the loaders of checkpoints share: everything but the way in which the torch model is built."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from ...contracts.errors import BadModel
from ...contracts.models import (
    NATIVE_GGUF,
    Backend,
    ModelInfo,
    ModelSpec,
    Progress,
    Report,
    Tokenizer,
    context_tokens_of,
)
from ...contracts.plan import CPU, DISK
from ...engine.backend import TorchBackend
from ...engine.model.attention import PLAIN_FAMILIES, head_size
from ...engine.model.placement import Placement
from ...engine.model_runner import ModelRunner
from ...engine.speculative.draft_model import DraftModel
from ...engine.warmup import warm_up
from ...kernels.cpu.precompile import precompile
from ..registry import find_loader
from .allocator import returning_freed_memory, stop_reusing_large_buffers
from .architecture import read_config
from .tokenizer import read_tokenizer
from .weight_files import GGUF_DTYPES, gguf_header

# Prose, code and several languages.
CALIBRATION_TEXT = Path(__file__).with_name("calibration.txt")

Built = tuple[PreTrainedModel, Placement]
Build = Callable[[ModelSpec, PreTrainedConfig, Report], Built]


def load_with(build: Build, spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    config = read_config(spec)
    tokenizer = read_tokenizer(spec, config)
    compiling = Progress("Compiling for this processor (only the first time)")
    precompile(_kernels_for(spec, config), announce=lambda: report(compiling))
    report(Progress("Reading the weights"))
    with returning_freed_memory():
        model, placement = build(spec, config, report)
        model.eval().requires_grad_(False)
        placement.finish()
    if spec.loader == "bnb":
        stop_reusing_large_buffers()

    text = config.get_text_config(decoder=True)
    context_tokens = context_tokens_of(lambda key: getattr(text, key, None))
    context_tokens = min(context_tokens, spec.plan.context_tokens) if spec.plan else context_tokens
    runner = ModelRunner(model, placement, spec.memory_options, context_tokens)
    report(Progress("Warming up"))
    warm_up(runner, placement)
    devices = spec.plan.layers if spec.plan else {CPU: 0}
    device = " and ".join(name.upper() if name != DISK else name for name in devices)
    info = ModelInfo(context_tokens, device, tokenizer.has_template, template=tokenizer.template.sources)
    draft = _load_draft(spec.draft, runner, tokenizer, report) if spec.draft else None
    return tokenizer, TorchBackend(runner, placement, tokenizer, info, speculate=spec.speculate, draft=draft)


def _load_draft(spec: ModelSpec, target: ModelRunner, target_tokenizer: Tokenizer, report: Report) -> DraftModel:
    text = CALIBRATION_TEXT.read_text(encoding="utf-8")
    if read_tokenizer(spec, read_config(spec)).encode(text) != target_tokenizer.encode(text):
        raise BadModel(f"The draft model {spec.name} has another tokenizer; choose a small model of the same family.")
    _, backend = find_loader(spec.loader)(spec, lambda now: report(replace(now, step=f"Draft model: {now.step}")))
    if not (isinstance(backend, TorchBackend) and backend.runner.can_rewind and target.can_rewind):
        raise BadModel(
            f"{spec.name} or this model is recurrent, and cannot take a rejected token back; clear the draft model."
        )
    return DraftModel(backend.runner, target)


def _kernels_for(spec: ModelSpec, config: PreTrainedConfig) -> Iterator[str]:
    if spec.precision in ("4-bit", "8-bit"):
        yield from ("quantize", *{"4-bit": ("matmul-4", "matmul-6"), "8-bit": ("matmul-8",)}[spec.precision])
    if spec.plan and CPU not in spec.plan.blocks and DISK not in spec.plan.blocks:
        return
    text = config.get_text_config(decoder=True)
    if text.model_type in PLAIN_FAMILIES:
        yield from ("pointwise", f"attention-{spec.memory_options.cache_bits}-{head_size(text)}")
    if spec.loader == NATIVE_GGUF:
        for kind in {tensor.type for tensor in gguf_header(spec.weights).tensors.values()}:
            if kind.is_quantized:
                yield f"matmul-{kind.name}"
            elif kind.bits == 16:
                yield f"half-{str(GGUF_DTYPES[kind.name]).removeprefix('torch.')}"
    elif spec.loader == "gptq":
        yield from ("half-float16", f"matmul-{spec.metadata.get('bits') or 4}")
    elif config.dtype in (torch.float16, torch.bfloat16) and spec.precision not in ("4-bit", "8-bit"):
        yield f"half-{str(config.dtype).removeprefix('torch.')}"
