"""A plan in plain words: whether the model fits, and what would help."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from ..contracts.plan import CPU, DISK, MemoryOptions, Plan, is_gpu
from .describe import in_bytes
from .footprint import Footprint
from .planner import longest_that_fits, plan_for, with_longest_context

LEAST_ADVISED_TOKENS = 256


@dataclass(frozen=True)
class FitReport:
    # Under the user's limits, which is what is allocated; and with all the context that there is room for.
    plan: Plan
    longest: Plan
    advice: str
    loader: str
    engine: str = ""  # a sentence on which engine runs it
    drafts: tuple[str, ...] = ()  # the models here that could be its draft model, the best first
    draft: str = ""  # the one that the plan counts

    def as_json(self) -> dict[str, Any]:
        plan = self.longest
        sizes = {device: asdict(usage) for device, usage in plan.usage.items()}
        return {
            "fits": plan.fits,
            "context_tokens": plan.context_tokens,
            "layers": plan.layers,
            "bytes": sizes,
            "advice": self.advice,
        }

    def as_text(self) -> str:
        lines = []
        for device, usage in self.plan.usage.items():
            free, parts = self.plan.free[device], asdict(usage)
            bar = "".join(
                mark * round(40 * size / max(free, usage.total))
                for mark, size in zip("#=+-", parts.values(), strict=True)
            )
            sizes = ", ".join(f"{part} {in_bytes(size)}" for part, size in parts.items() if size)
            left = f"{in_bytes(abs(free - usage.total))} {'free' if free >= usage.total else 'too much'}"
            lines += [
                f"{device_name(device)}, {self.plan.layers.get(device, 0)} layers",
                f"  [{bar:<40.40}] {sizes}; {left}",
            ]
        return "\n".join(filter(None, [*lines, self.advice, self.engine]))


def device_name(device: str) -> str:
    if not is_gpu(device):
        return {CPU: "Main memory", DISK: "Disk"}[device]
    return f"GPU {int(device.partition(':')[2] or 0) + 1}"


def check_fit(
    model: Footprint,
    at_four_bits: Footprint | None,
    options: MemoryOptions,
    free: dict[str, int],
    reply_tokens: int,
    reasoning_tokens: int = 0,
) -> FitReport:
    plan = plan_for(model, options, free)
    longest = with_longest_context(plan, model, options)
    wants_gpus = plan.fits and any(map(is_gpu, free)) and options.gpu_layers is None

    def helps(other_model: Footprint, **changes: Any) -> bool:
        other = plan_for(other_model, replace(options, **changes), free)
        return other.fits and (not wants_gpus or other.is_on_gpus_alone)

    remedies = []
    room_tokens = longest_that_fits(model, options, free, on_gpus_alone=wants_gpus) - reply_tokens
    if room_tokens - reasoning_tokens >= LEAST_ADVISED_TOKENS:
        remedies.append(f"lower the maximum prompt size to {room_tokens - reasoning_tokens:,}")
    elif room_tokens >= 2 * LEAST_ADVISED_TOKENS:
        prompt_tokens = options.reserve_tokens - reply_tokens - reasoning_tokens
        half = room_tokens // 2
        remedy = f"lower the maximum reasoning size to {max(half, room_tokens - prompt_tokens):,}"
        remedies.append(remedy + (f" and the maximum prompt size to {half:,}" if prompt_tokens > half else ""))
    if options.cache_bits == 16 and helps(model, cache_bits=8):
        remedies.append("use an 8-bit KV cache (--cache-type 8)")
    if at_four_bits and helps(at_four_bits):
        remedies.append("load it at 4 bits (--quantize 4)")
    if not plan.fits and helps(model, disk=True):
        remedies.append("let it use the disk, which is very slow (--disk)")

    if not plan.fits:
        device, usage = next((device, usage) for device, usage in plan.usage.items() if usage.total > free[device])
        memory = f"VRAM on {device_name(device)}" if is_gpu(device) else device_name(device).lower()
        need = f"{in_bytes(usage.total)} of {memory} and has {in_bytes(free[device])}"
        remedies.append("close other programs, or choose a smaller model")
        advice = f"It does not fit: it needs {need}. To run it, {'; or '.join(remedies)}."
        return FitReport(plan, longest, advice, model.loader)

    advice = f"It fits, with room for {longest.context_tokens:,} tokens."
    slow = len(plan.blocks) - sum(map(is_gpu, plan.blocks))
    if DISK in plan.blocks:
        advice += f" {plan.layers[DISK]} layers are read from the disk for every token, which is very slow."
    elif wants_gpus and (slow or plan.cpu_experts):
        part = f"{slow} of its" if slow else f"The experts in {plan.cpu_experts} of its"
        advice += f" {part} {len(plan.blocks)} layers run on the processor, which is slower."
        advice += f" To put all of it on the GPU, {'; or '.join(remedies)}." if remedies else ""
    return FitReport(plan, longest, advice, model.loader, _engine_of(model, plan))


def _engine_of(model: Footprint, plan: Plan) -> str:
    if model.architecture:
        where = " and ".join(["the GPU"] * is_gpu(plan.outer) + ["the CPU"] * (not plan.is_on_gpus_alone))
        return f"It runs on Longtalk's own engine, on {where}."
    what = "bitsandbytes' weights" if model.loader == "bnb" else "its family"
    return f"It runs in transformers, which is slower, because Longtalk's own engine does not handle {what}."
