"""What to do after a worker has failed: start it again, with less memory if that was the cause."""

import time
from dataclasses import dataclass, replace
from typing import Self

from ..contracts.errors import OutOfMemory, WorkerFault
from ..contracts.models import ModelSpec
from ..contracts.plan import MemoryOptions, Usage, is_gpu
from ..contracts.wire import Call

MAX_RESTARTS = 2
# Faults that are further apart than this are not the same fault repeating.
FORGET_AFTER_SECONDS = 600
VRAM_SHARE = 0.85
MIN_CONTEXT_TOKENS = 512


def fingerprint(call: Call) -> int | None:
    """The same for a request that is sent again, whatever its seed. Only a prompt or a reply has one."""
    match call:
        case Call(method="generate", arguments=(request, _)):
            return hash(repr(replace(request, seed=0, saved_cache=None)))
        case Call(method="render", arguments=(messages,)):
            return hash(tuple(messages))
    return None


@dataclass(frozen=True)
class Recovery:
    """The faults since the user last loaded this model, and the cuts that were made because of them."""

    times: tuple[float, ...] = ()
    gpu_bytes: tuple[int, ...] | None = None
    context_tokens: int | None = None
    notice: str | None = None
    # The fingerprints of requests that were under way at one fault, and of those that were at two.
    suspects: frozenset[int] = frozenset()
    refused: frozenset[int] = frozenset()

    def applied_to(self, options: MemoryOptions) -> MemoryOptions:
        gpu_bytes, context_tokens = (
            self.gpu_bytes or options.gpu_bytes,
            self.context_tokens or options.context_tokens,
        )
        return replace(options, gpu_bytes=gpu_bytes, context_tokens=context_tokens)

    def after(self, fault: WorkerFault, spec: ModelSpec) -> Self | None:
        """None if trying again would only repeat the fault.

        Clients send a failed request again. If it fails again it is refused from then on, and costs no restart.
        """
        now, repeated = time.monotonic(), fault.suspects & self.suspects
        times = tuple(then for then in self.times if now - then < FORGET_AFTER_SECONDS) + (() if repeated else (now,))
        if len(times) > MAX_RESTARTS:
            return None
        noted = replace(self, times=times, suspects=self.suspects | fault.suspects, refused=self.refused | repeated)
        return noted._with_cuts(fault, spec)

    def _with_cuts(self, fault: WorkerFault, spec: ModelSpec) -> Self:
        if not isinstance(fault, OutOfMemory):
            return replace(self, notice=f"{fault} It was started again.")

        notice = f"{fault} It was started again with {{}}; press Load to undo that."
        if (plan := spec.plan) and fault.on_gpu:
            used = (plan.usage.get(gpu, Usage()).total for gpu in filter(is_gpu, plan.free))
            smaller = tuple(int(size * VRAM_SHARE) for size in used)
            return replace(self, gpu_bytes=smaller, notice=notice.format("fewer layers on the GPU"))
        wanted = spec.memory_options.reserve_tokens
        held = min(wanted, plan.context_tokens if plan else spec.memory_options.context_tokens or wanted)
        shorter = max(min(held, MIN_CONTEXT_TOKENS), held // 2)
        return replace(self, context_tokens=shorter, notice=notice.format(f"room for {shorter:,} tokens"))
