"""What the loaders of checkpoints share: everything but reading the weights."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import torch
from transformers import PreTrainedConfig

from ...contracts.architecture import Architecture, Attention, DeltaRule
from ...contracts.errors import BadModel
from ...contracts.families import architecture_of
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
from ...contracts.plan import CPU, DISK, MAX_SEQUENCES, chunk_tokens, is_gpu
from ...engine.backend import TorchBackend
from ...engine.cache.disk_cache import DiskCache, stamps_of
from ...engine.cache.paged_storage import PagedStorage
from ...engine.decoder.decoder import Decoder
from ...engine.decoder.weights import Weights
from ...engine.model import Model
from ...engine.model_runner import ModelRunner
from ...engine.placement import Placement
from ...engine.rope import Ropes
from ...engine.speculative.draft_head import HeadDrafter
from ...engine.speculative.draft_model import DraftModel
from ...engine.speculative.drafter import Drafter
from ...kernels.cpu.jit import match_torch_threads
from ...kernels.cpu.precompile import precompile
from ..registry import find_loader
from .allocator import returning_freed_memory, stop_reusing_large_buffers
from .architecture import read_config
from .draft_heads import add_assistant, add_own_head, is_assistant
from .tokenizer import read_tokenizer
from .weight_files import GGUF_DTYPES, gguf_header

# Prose, code and several languages.
CALIBRATION_TEXT = Path(__file__).with_name("calibration.txt")

# Reads the weights, and makes a KV cache for so many tokens.
BuildModel = Callable[[ModelSpec, PreTrainedConfig, Report, int], Model]


def load_model(build: BuildModel, spec: ModelSpec, report: Report) -> tuple[Tokenizer, Backend]:
    config = read_config(spec)
    tokenizer = read_tokenizer(spec, config)
    compiling = Progress("Compiling for this processor (only the first time)")
    precompile(_kernels_for(spec, config), announce=lambda: report(compiling))
    report(Progress("Reading the weights"))
    match_torch_threads()
    text = config.get_text_config(decoder=True)
    context_tokens = context_tokens_of(lambda key: getattr(text, key, None))
    context_tokens = min(context_tokens, spec.plan.context_tokens) if spec.plan else context_tokens
    reserved_tokens = min(spec.memory_options.reserve_tokens, context_tokens)
    with returning_freed_memory():
        model = build(spec, config, report, reserved_tokens)
        if spec.speculate and isinstance(model, Decoder):
            _add_head(model, spec)
        gc.collect()  # what is left of a transformers model whose weights were taken
    if spec.loader == "bnb":
        stop_reusing_large_buffers()

    report(Progress("Warming up"))
    runner = ModelRunner(model, reserved_tokens, context_tokens)
    runner.warm_up()
    devices = spec.plan.layers if spec.plan else {CPU: 0}
    device = " and ".join(name.upper() if name != DISK else name for name in devices)
    info = ModelInfo(
        context_tokens, device, tokenizer.has_template, template=tokenizer.template.sources, parallel=MAX_SEQUENCES - 1
    )
    draft = _drafter_for(spec, runner, tokenizer, report)
    uses_gpu = any(map(is_gpu, devices))
    disk = _disk_cache(spec, runner, model) if isinstance(model, Decoder) else None
    return tokenizer, TorchBackend(
        runner, tokenizer, info, uses_gpu=uses_gpu, speculate=spec.speculate, draft=draft, disk=disk
    )


def reporting(names: Sequence[str], step: str, report: Report) -> Iterator[str]:
    for done, name in enumerate(names):
        report(Progress(step, done / len(names)))
        yield name


def architecture_for(spec: ModelSpec, config: PreTrainedConfig) -> Architecture | None:
    return None if spec.loader == "bnb" else architecture_of(config.to_dict())


def decoder_for(
    architecture: Architecture, weights: Weights, ropes: Ropes, placement: Placement, capacity: int, cache_bits: int
) -> Decoder:
    devices = [placement.device_of(f"layers.{index}").where for index in range(len(architecture.layers))]
    chunk = chunk_tokens(architecture.has_experts, placement.plan.has_long_chunks)
    storage = PagedStorage(architecture, devices, capacity, cache_bits)
    return Decoder(architecture, weights, ropes, placement, storage, chunk)


def _disk_cache(spec: ModelSpec, runner: ModelRunner, decoder: Decoder) -> DiskCache:
    """Its key has all that shapes a cached token, down to the code that computed it."""
    package = Path(__file__).parents[2]
    code = [file for part in ("contracts", "engine", "kernels", "loaders") for file in (package / part).rglob("*.py")]
    files = stamps_of([*spec.weights, *Path(spec.location).glob("config.json"), *code])
    layout = spec.plan and (spec.plan.blocks, spec.plan.cpu_experts)
    kernels = [(device.dtype, kind.__name__) for device, kind in decoder.kinds_of_ops.items()]
    key = repr(
        (
            files,
            spec.precision,
            spec.rope,
            spec.memory_options.cache_bits,
            layout,
            sorted(map(repr, kernels)),
            len(decoder.storage.pools),
        )
    )
    return DiskCache(runner.blocks, decoder.storage, lambda: f"{key} {runner.is_rope_long}")


def _add_head(decoder: Decoder, spec: ModelSpec) -> None:
    if not spec.draft:
        add_own_head(decoder, spec)
    elif is_assistant(spec.draft):
        with _unless_optional(spec):
            add_assistant(decoder, spec.draft)


def _drafter_for(spec: ModelSpec, runner: ModelRunner, tokenizer: Tokenizer, report: Report) -> Drafter | None:
    if isinstance(decoder := runner.model, Decoder) and decoder.head:
        return HeadDrafter(runner, decoder)
    with _unless_optional(spec):
        return _load_draft(spec.draft, runner, tokenizer, report) if spec.draft else None
    return None


def _unless_optional(spec: ModelSpec) -> AbstractContextManager[None]:
    """A draft model that the user has not asked for must not keep the model from loading."""
    return suppress(BadModel) if spec.is_draft_optional else nullcontext()


def _load_draft(spec: ModelSpec, target: ModelRunner, target_tokenizer: Tokenizer, report: Report) -> DraftModel:
    if is_assistant(spec):
        raise BadModel(f"The assistant {spec.name} was made for another model; choose this one's, or clear it.")
    text = CALIBRATION_TEXT.read_text(encoding="utf-8")
    if read_tokenizer(spec, read_config(spec)).encode(text) != target_tokenizer.encode(text):
        raise BadModel(f"The draft model {spec.name} has another tokenizer; choose a small model of the same family.")
    _, backend = find_loader(spec.loader)(
        replace(spec, speculate=False), lambda now: report(replace(now, step=f"Draft model: {now.step}"))
    )
    if not (isinstance(backend, TorchBackend) and backend.runner.can_check_guesses and target.can_check_guesses):
        raise BadModel(f"{spec.name} or this model cannot take a rejected token back; clear the draft model.")
    return DraftModel(backend.runner, target)


def _kernels_for(spec: ModelSpec, config: PreTrainedConfig) -> Iterator[str]:
    if spec.precision in ("4-bit", "8-bit"):
        yield from ("quantize", *{"4-bit": ("matmul-4", "matmul-6"), "8-bit": ("matmul-8",)}[spec.precision])
    if spec.plan and spec.plan.is_on_gpus_alone:
        return
    if architecture := architecture_for(spec, config):
        yield from ("pointwise", *["experts"] * architecture.has_experts)
        for layer in architecture.layers:
            yield from ["convolve"] * bool(layer.states)
            if isinstance(mixer := layer.mixer.part, Attention):
                yield f"attention-{spec.memory_options.cache_bits}-{mixer.head_size}"
            elif isinstance(mixer, DeltaRule):
                yield f"delta-{mixer.value_size}"
    if spec.loader == NATIVE_GGUF:
        for kind in {tensor.type for tensor in gguf_header(spec.weights).tensors.values() if tensor.shape[1:]}:
            if kind.is_quantized:
                yield f"matmul-{kind.name}"
            elif kind.name in GGUF_DTYPES:
                yield f"matmul-{str(GGUF_DTYPES[kind.name]).removeprefix('torch.')}"
    elif spec.loader == "gptq":
        yield from ("matmul-float16", f"matmul-{spec.metadata.get('bits') or 4}")
    elif config.dtype in (torch.float16, torch.bfloat16):
        yield f"matmul-{str(config.dtype).removeprefix('torch.')}"
