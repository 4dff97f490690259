"""Decides where each layer goes. Pure: sizes and free memory in, a plan out."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace

from ..contracts.plan import (
    CHUNK_TOKENS,
    CPU,
    DISK,
    LLAMA_CPP_BATCH_TOKENS,
    LLAMA_CPP_CHECKPOINTS,
    LLAMA_CPP_SLOTS,
    SCORED_TOKENS,
    SNAPSHOTS,
    STATE_SLOTS,
    MemoryOptions,
    Plan,
    Usage,
    chunk_tokens,
    is_gpu,
    is_split,
    sliding_tokens,
)
from .footprint import Footprint

MB = 1 << 20
# The worker before it holds a model; benchmarks/memory.py measures it.
CPU_RUNTIME_BYTES = 520 * MB
BITSANDBYTES_RUNTIME_BYTES = 70 * MB
LLAMA_CPP_RUNTIME_BYTES = 165 * MB
# A GGUF file's tokenizer, for each token of its vocabulary.
TOKEN_BYTES = 500
# Not measured: CUDA's context and libraries on each GPU, and what they take of main memory.
GPU_RUNTIME_BYTES = 600 * MB
GPU_HOST_BYTES = 700 * MB
# Of the main memory that is left over, a longer context may claim this share.
SPARE_MEMORY_SHARE = 0.5


def plan_for(model: Footprint, options: MemoryOptions, free: Mapping[str, int]) -> Plan:
    """Fill the GPUs in order, then main memory, then the disk if that is allowed.

    The result does not fit if nothing does. Precision is never lowered.
    """
    context = min(options.context_tokens or options.reserve_tokens, model.longest_context)
    slots = 1 if model.window_values or model.recurrent_bytes else LLAMA_CPP_SLOTS
    empty, count = Plan(context, (), CPU, {}, dict(free), slots=slots), len(model.block_bytes)
    if model.architecture and any(map(is_gpu, free)):
        whole = _filled(model, options, replace(empty, has_long_chunks=True))
        if whole.is_on_gpus_alone:
            return whole
    plan = _filled(model, options, empty)
    if plan.is_on_gpus_alone or not any(model.expert_bytes) or options.gpu_layers is not None:
        return plan
    # A token reads all of attention and few of the experts, so a small GPU is best spent on the first.
    for cpu_experts in range(count, 0, -1):
        candidate = _filled(model, options, replace(empty, cpu_experts=cpu_experts))
        has_as_many = sum(map(is_gpu, candidate.blocks)) >= max(1, sum(map(is_gpu, plan.blocks)))
        if not (candidate.fits and has_as_many):
            break
        plan = candidate
    return plan


def _filled(model: Footprint, options: MemoryOptions, empty: Plan) -> Plan:
    count, free = len(model.block_bytes), empty.free

    def plan_with(blocks: list[str]) -> Plan:
        cpu_experts = min(empty.cpu_experts, sum(map(is_gpu, blocks)))
        return _priced(model, options, replace(empty, blocks=tuple(blocks), cpu_experts=cpu_experts))

    blocks: list[str] = []
    on_gpus = count if options.gpu_layers is None else min(count, options.gpu_layers)
    for gpu in filter(is_gpu, free):
        while len(blocks) < on_gpus and plan_with([*blocks, gpu]).usage[gpu].total <= free[gpu]:
            blocks.append(gpu)

    rest = count - len(blocks)
    for on_disk in range(rest + 1 if options.disk else 1):
        plan = plan_with(blocks + [CPU] * (rest - on_disk) + [DISK] * on_disk)
        if plan.usage[CPU].total <= free[CPU]:
            break
    return plan


def with_longest_context(plan: Plan, model: Footprint, options: MemoryOptions) -> Plan:
    """The same placement, with the memory that no layer needs given to the cache."""
    if options.context_tokens or not plan.fits or DISK in plan.blocks:
        return plan
    used = plan.usage[CPU].total
    room = plan.free | {CPU: used + int((plan.free[CPU] - used) * SPARE_MEMORY_SHARE)}
    lengths = range(plan.context_tokens, model.longest_context + 1)
    too_long = bisect_left(
        lengths,
        True,
        key=lambda length: not _priced(model, options, replace(plan, context_tokens=length, free=room)).fits,
    )
    return _priced(model, options, replace(plan, context_tokens=lengths[too_long - 1]))


def longest_that_fits(
    model: Footprint, options: MemoryOptions, free: Mapping[str, int], *, on_gpus_alone: bool = False
) -> int:
    """The largest context below the requested one for which there is a plan; 0 if there is none."""

    def fails(length: int) -> bool:
        plan = plan_for(model, replace(options, context_tokens=length), free)
        return not plan.fits or (on_gpus_alone and not plan.is_on_gpus_alone)

    lengths = range(256, min(options.context_tokens or options.reserve_tokens, model.longest_context), 256)
    too_long = bisect_left(lengths, True, key=fails)
    return lengths[too_long - 1] if too_long else 0


def _priced(model: Footprint, options: MemoryOptions, plan: Plan) -> Plan:
    """Fills in its outer device and its usage."""
    blocks, context, cpu_experts = plan.blocks, plan.context_tokens, plan.cpu_experts
    outer = blocks[0] if is_gpu(blocks[0]) else CPU
    # Each head's 8-bit values have a scale beside them.
    bytes_per_value = 2 if options.cache_bits == 16 else 1 + 1 / 16
    window_tokens = min(context, model.window_tokens + LLAMA_CPP_BATCH_TOKENS)
    state_bytes = model.window_values * window_tokens * bytes_per_value + model.recurrent_bytes
    slid_tokens = sliding_tokens(model.architecture.window_tokens, context) if model.architecture else 0

    usage = {}
    for device in dict.fromkeys([*blocks, CPU]):
        held = [index for index, where in enumerate(blocks) if where == device]
        weights = sum(model.block_bytes[index] for index in held) + model.outer_bytes * (device == outer)
        left_behind = [model.expert_bytes[index] for index in range(cpu_experts) if device in (CPU, blocks[index])]
        weights += sum(left_behind) if device == CPU else -sum(left_behind)
        if device == DISK:
            usage[device] = Usage(weights)
            continue
        # Layers on the disk are computed on the CPU, one in memory at a time, and their cache stays there.
        visiting = [index for index, where in enumerate(blocks) if where == DISK and device == CPU]
        values = (model.cached_values[i] * context + model.sliding_values[i] * slid_tokens for i in held + visiting)
        cache = int(sum(values) * bytes_per_value)
        # Its own layers' share of the state; the context checkpoints of all layers are in main memory.
        states = len(held + visiting) / len(model.block_bytes) + LLAMA_CPP_CHECKPOINTS * (device == CPU)
        cache += int(states * state_bytes)
        if own_states := model.state_bytes:
            # transformers keeps its snapshots where the layer is, and copies one whole before it lets go of another.
            here = sum(own_states[index] for index in held + visiting)
            snapshots = sum(own_states) * SNAPSHOTS * (device == CPU) if model.architecture else here * (SNAPSHOTS + 1)
            cache += here * STATE_SLOTS + snapshots
        scratch = _scratch_bytes(model, device, plan) if held or visiting or left_behind else 0
        scratch += max((model.block_bytes[index] for index in visiting), default=0)
        if device == CPU:  # the cache is still empty while the model loads
            passes_through = model.loads_whole and is_split(blocks)
            elsewhere = model.weight_bytes - weights if passes_through else 0
            scratch = max(
                scratch, model.loading_bytes + elsewhere - cache, model.passing_bytes * is_gpu(outer) - weights
            )
        usage[device] = Usage(weights, cache, scratch, _runtime_bytes(model, device, uses_gpus=is_gpu(outer)))
    return replace(plan, outer=outer, usage=usage)


def _scratch_bytes(model: Footprint, device: str, plan: Plan) -> int:
    """The largest step: one chunk of prefill, at the end of a full cache."""
    context = plan.context_tokens
    if architecture := model.architecture:
        chunk = chunk_tokens(architecture.has_experts, plan.has_long_chunks)
        logits = SCORED_TOKENS * architecture.output.outputs * (2 if architecture.logit_cap else 1)
        # A GPU also checks its kernels against plain torch, and resizes the cache a layer at a time.
        resized = 2 * max(model.cached_values) * context * is_gpu(device)
        return 4 * (chunk * model.scratch_values + logits) + resized + (160 if is_gpu(device) else 16) * MB
    activations = CHUNK_TOKENS * (4 * model.widest_layer + 12 * model.hidden_size)
    mask = 5 * CHUNK_TOKENS * context
    largest_weight = model.hidden_size * model.widest_layer
    if is_gpu(device):
        keys_and_values = max(model.cached_values) * context
        return 2 * (activations + keys_and_values + 3 * largest_weight * model.is_quantized) + mask + 64 * MB
    # bitsandbytes dequantizes a whole layer for each matmul.
    dequantized = 4 * largest_weight * (model.loader == "bnb")
    return 4 * activations + mask + dequantized + 32 * MB


def _runtime_bytes(model: Footprint, device: str, *, uses_gpus: bool) -> int:
    if is_gpu(device):
        return GPU_RUNTIME_BYTES
    if model.loader == "gguf":
        return LLAMA_CPP_RUNTIME_BYTES + GPU_HOST_BYTES * uses_gpus
    libraries = CPU_RUNTIME_BYTES + model.library_bytes + BITSANDBYTES_RUNTIME_BYTES * (model.loader == "bnb")
    return libraries + TOKEN_BYTES * model.gguf_tokens + GPU_HOST_BYTES * uses_gpus
